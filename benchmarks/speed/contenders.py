"""How each contender is installed, configured and started."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from benchmarks.speed.conversations import (
    Agno,
    Conversation,
    KeyedChat,
    Native,
    PageChat,
    ProfileChat,
    RelayedChat,
)
from benchmarks.speed.processes import ROOT, Server, free_port, serve
from benchmarks.speed.text import MODEL, SYSTEM_PROMPT
from tests.support.issuer import Issuer
from tests.support.postgres import Postgres
from tests.support.servers import Loop

PEERS = Path(__file__).parent / "peers"
PEER_NAMES = ("litellm", "agno", "smg")

# LiteLLM would otherwise download each of these, and outside production it reads any .env file that it finds.
_BUNDLED = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
LITELLM_OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in _BUNDLED} | {"LITELLM_MODE": "PRODUCTION"}

PROFILE = """\
model = "{model}"

[provider]
kind = "openai-compatible"
base_url = "{provider}/v1"
# Room for the longest history here, so that none is compacted.
context_window = 2000000

[relay]
"""


@dataclass(frozen=True)
class Deployment:
    servers: list[Server]
    protocol: type[Conversation]
    # A database server's CPU counts. Its memory does not: each of its processes maps the same buffers.
    database_pids: tuple[int, ...] = ()

    @property
    def urls(self) -> list[str]:
        return [server.url for server in self.servers]

    @property
    def pids(self) -> list[int]:
        return [server.pid for server in self.servers]


@dataclass(frozen=True)
class Contender:
    title: str
    deploy: Callable[[Path, Server], AbstractContextManager[Deployment]]
    only_streams: bool = False


def install_peer(name: str) -> None:
    """Build the peer's own environment, unless it already holds the pinned versions."""
    folder, pins = ROOT / ".tools" / name, PEERS / f"{name}.txt"
    installed = folder / "installed.txt"
    if installed.exists() and installed.read_text() == pins.read_text():
        return
    print(f"Installing {name} in {folder}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-deps", "-r", pins], check=True)
    installed.write_text(pins.read_text())


@contextmanager
def warmprefix(
    folder: Path,
    stub: Server,
    env: Mapping[str, str] | None = None,
    *,
    soul: str = SYSTEM_PROMPT,
    settings: str = PROFILE,
) -> Iterator[Deployment]:
    """The service with the profile `settings`. `folder` is its home, and may hold an earlier database."""
    profile = folder / "profiles" / "default"
    profile.mkdir(parents=True, exist_ok=True)
    (profile / "profile.toml").write_text(settings.format(model=MODEL, provider=stub.url))
    (profile / "SOUL.md").write_text(soul)
    # For two seconds after an edit, each new session reads the files again, which is not what a turn costs.
    for path in (profile, *profile.iterdir()):
        os.utime(path, (time.time() - 60,) * 2)
    command = [sys.executable, "-m", "app", "serve"]
    settings = {"WARMPREFIX_HOME": str(folder), "WARMPREFIX_SHUTDOWN_DELAY_SECONDS": "0", **(env or {})}
    with serve(command, ready="/readyz", folder=folder, env=settings) as server:
        yield Deployment([server], Native)


@contextmanager
def relay_on_stub(settings: str) -> Iterator[tuple[Server, Server]]:
    """A stub, and a service in a new home whose profile is `settings`, with the gaps of `PROFILE`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [sys.executable, "-m", "benchmarks.speed.stub"]
        with (
            serve(command, ready="/v1/models", folder=folder) as stub,
            warmprefix(folder, stub, soul="", settings=settings) as service,
        ):
            yield stub, service.servers[0]


@contextmanager
def warmprefix_v1(folder: Path, stub: Server) -> Iterator[Deployment]:
    # The client sends the system prompt, as it does to LiteLLM.
    with warmprefix(folder, stub, soul="") as service:
        yield Deployment(service.servers, ProfileChat)


@contextmanager
def warmprefix_ai_sdk(folder: Path, stub: Server) -> Iterator[Deployment]:
    """The service with keys set. It fetches an issuer's public keys, and checks each request's ES256 JWT."""
    issuer = Issuer(SimpleNamespace(loop=Loop()))

    class SignedIn(PageChat):
        sign = staticmethod(issuer.token)

    env = {"WARMPREFIX_API_KEYS": f"acme:{secrets.token_hex(32)}"}
    try:
        with warmprefix(folder, stub, env, settings=PROFILE + issuer.users_table()) as service:
            yield Deployment(service.servers, SignedIn)
    finally:
        issuer.stop()


@contextmanager
def relay(folder: Path, stub: Server) -> Iterator[Deployment]:
    with warmprefix(folder, stub, soul="") as service:
        yield Deployment(service.servers, RelayedChat)


@contextmanager
def warmprefix_replicas(folder: Path, stub: Server) -> Iterator[Deployment]:
    with Postgres(fsync=True) as postgres:
        env = {"WARMPREFIX_DATABASE_URL": postgres.new_database()}
        with warmprefix(folder, stub, env) as first, warmprefix(folder, stub, env) as second:
            yield Deployment(first.servers + second.servers, Native, (postgres.pid,))


@contextmanager
def bare(folder: Path, stub: Server) -> Iterator[Deployment]:
    options = ["--database", str(folder / "bare.db"), "--provider", f"{stub.url}/v1"]
    with serve(
        [sys.executable, "-m", "benchmarks.speed.bare", *options], ready="/readyz", folder=folder
    ) as server:
        yield Deployment([server], Native)


@contextmanager
def litellm(folder: Path, stub: Server) -> Iterator[Deployment]:
    upstream = {"model": f"openai/{MODEL}", "api_base": f"{stub.url}/v1", "api_key": "unused"}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": upstream}],
        "litellm_settings": {"telemetry": False},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [str(ROOT / ".tools/litellm/bin/litellm"), "--config", "litellm.yaml", "--host", "127.0.0.1"]
    env = LITELLM_OFFLINE | {"LITELLM_MASTER_KEY": KeyedChat.key, "LITELLM_LOG": "ERROR"}
    with serve(command, ready="/health/readiness", folder=folder, env=env) as server:
        yield Deployment([server], KeyedChat)


@contextmanager
def agno(folder: Path, stub: Server) -> Iterator[Deployment]:
    (folder / "system.txt").write_text(SYSTEM_PROMPT)
    program = [str(ROOT / ".tools/agno/bin/python"), str(PEERS / "agno_server.py")]
    options = ["--folder", str(folder), "--provider", f"{stub.url}/v1", "--model", MODEL]
    with serve(program + options, ready="/health", folder=folder, env={"AGNO_TELEMETRY": "false"}) as server:
        yield Deployment([server], Agno)


@contextmanager
def smg(folder: Path, stub: Server) -> Iterator[Deployment]:
    options = f"""launch --backend openai --worker-urls {stub.url} --history-backend none
        --disable-health-check --host 127.0.0.1 --prometheus-host 127.0.0.1 --prometheus-port {free_port()}"""
    with serve([ROOT / ".tools/smg/bin/smg", *options.split()], ready="/readiness", folder=folder) as server:
        yield Deployment([server], KeyedChat)


CONTENDERS = {
    "bare": Contender("Bare FastAPI route", bare),
    "warmprefix": Contender("warmprefix", warmprefix),
    "warmprefix-v1": Contender("warmprefix, through /v1", warmprefix_v1),
    "warmprefix-ai-sdk": Contender(
        "warmprefix, through the AI SDK's route, with a JWT", warmprefix_ai_sdk, only_streams=True
    ),
    "warmprefix-relay": Contender("warmprefix, through the relay", relay),
    "warmprefix-replicas": Contender("warmprefix, 2 replicas and PostgreSQL", warmprefix_replicas),
    "litellm": Contender("LiteLLM proxy (stores nothing)", litellm),
    "smg": Contender("SMG (stores nothing)", smg),
    "agno": Contender("Agno AgentOS on SQLite", agno),
}
