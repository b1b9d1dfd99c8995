"""LiteLLM's proxy in front of the service, both set up from the blocks in docs/guides/litellm.md."""

import os
import re
from pathlib import Path

import pytest
import yaml

from benchmarks.speed.contenders import LITELLM_OFFLINE
from benchmarks.speed.processes import serve
from tests.support.world import World
from tests.system.litellm.clients import PROXY_KEY

# `make test-litellm` installs the proxy and names its program.
collect_ignore_glob = [] if "LITELLM" in os.environ else ["test_*.py"]

GUIDE = Path(__file__).parents[3] / "docs/guides/litellm.md"
MISTAKES = {
    # LiteLLM rests a model after a 404, so each client needs its own.
    "as-openai-for-messages": {"model": "openai/support"},
    "as-openai-for-responses": {"model": "openai/support"},
    "without-user": {"allowed_openai_params": None},
}
"""More models, each like the guide's first but for one of the lines that it warns of."""


def block(language):
    (text,) = re.findall(rf"^```{language}\n(.*?)^```", GUIDE.read_text(), re.M | re.S)
    return text


@pytest.fixture(scope="module")
def service(loop, tmp_path_factory):
    """One service for all tests, since LiteLLM is slow to start. Each test has a user of its own."""
    world = World(loop, tmp_path_factory.mktemp("home"), None)
    world.settings |= {"api_keys": "gateway:tenant-key", "admin_keys": "ops:admin-key"}
    world.environ["ANTHROPIC_API_KEY"] = world.environ["TEST_KEY"]
    world.profile("support")
    world.profile("gpt", kind="openai", soul="", toml="[relay]")
    at_simulator = f'[provider]\nbase_url = "{world.sim_url}"'
    world.write("profile.toml", block("toml").replace("[provider]", at_simulator), profile="claude")
    world.http.headers["authorization"] = "Bearer tenant-key"
    yield world
    world.close()


@pytest.fixture(scope="module", params=[True, False], ids=["forwarding", "not-forwarding"])
def forwards(request):
    return request.param


@pytest.fixture(scope="module")
def proxy(service, forwards, tmp_path_factory):
    """The proxy's address."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert routes == [], "LiteLLM would call home, so run it in a network namespace of its own"
    folder = tmp_path_factory.mktemp("litellm")
    config = yaml.safe_load(block("yaml").replace("http://warmprefix:8000", service.url))
    config["litellm_settings"] = {"telemetry": False}
    support = config["model_list"][0]["litellm_params"]
    for name, mistake in MISTAKES.items():
        given = {key: value for key, value in (support | mistake).items() if value is not None}
        config["model_list"].append({"model_name": name, "litellm_params": given})
    if not forwards:
        del config["general_settings"]["forward_client_headers_to_llm_api"]
    (folder / "litellm.yaml").write_text(yaml.safe_dump(config))
    environ = LITELLM_OFFLINE | {
        "HOME": folder,
        "WARMPREFIX_KEY": "tenant-key",
        "LITELLM_MASTER_KEY": PROXY_KEY,
    }
    emptied = ["env", "--ignore-environment", *(f"{name}={value}" for name, value in environ.items())]
    command = [*emptied, os.environ["LITELLM"], "--config", "litellm.yaml", "--host", "127.0.0.1"]
    with serve(command, ready="/health/readiness", folder=folder) as server:
        yield server.url
