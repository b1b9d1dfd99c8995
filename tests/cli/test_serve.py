"""`serve` and `simulate` as processes, and the README's walk-through against one."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

from app.simulator import Reply
from tests.support.process import ServiceProcess
from tests.support.world import events, ok

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _logging_left_alone(monkeypatch):
    monkeypatch.setattr("app.logs.configure", lambda level: None)


def test_the_readmes_walk_through_prints_what_it_shows(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    script = "".join(block for block in blocks if "curl" in block)
    with ServiceProcess(tmp_path / "warmprefix-home", tmp_path / "log") as service:
        printed = subprocess.check_output(
            [
                "bash",
                "-e",
                "-o",
                "pipefail",
                "-c",
                script.replace("localhost:8000", f"localhost:{service.port}"),
            ],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"]},
            text=True,
        )
    promised = re.findall(r"^#> (.*)", script, re.M)
    assert promised
    for shown, line in zip(promised, printed.splitlines(), strict=True):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), line), line
    assert f"listening on {service.url}" in [record["message"] for record in service.records]


def test_on_sigterm_a_stream_that_outlasts_the_drain_gets_its_last_event_and_the_exit_is_clean(
    world, tmp_path
):
    world.write("profile.toml", f'[provider]\nkind = "anthropic"\nbase_url = "{world.sim_url}"\n')
    world.sim.script(Reply("Too late.", gate=threading.Event()))
    body = {"key": "slow", "input": "Hello", "stream": True}
    with (
        ServiceProcess(world.home, tmp_path / "log", drain_seconds=0.1) as service,
        httpx.stream("POST", f"{service.url}/turns", json=body, timeout=60, trust_env=False) as response,
    ):
        stream = events(response.iter_lines())
        next(name for _, name, _ in stream if name == "text.delta")
        service.terminate()
        *_, (_, name, turn) = stream
        assert service.wait() == 0

    assert (name, turn["status"], turn["error"]["code"]) == ("turn.finished", "failed", "shutting_down")
    assert [record for record in service.records if record["level"] in (None, "ERROR")] == []


def test_off_loopback_it_needs_keys_and_a_provider(warmprefix, monkeypatch):
    monkeypatch.setattr("app.cli.server.Server.run", lambda *_: pytest.fail("it would have listened"))
    assert "WARMPREFIX_API_KEYS" in warmprefix("serve", "--host", "0.0.0.0", "--port", 0).error
    monkeypatch.setenv("WARMPREFIX_API_KEYS", "web:k1")
    assert "has no provider" in warmprefix("serve", "--host", "0.0.0.0", "--port", 0).error


def test_a_port_in_use_is_one_clear_line(warmprefix, home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in warmprefix("serve", "--port", port).error
    assert not home.exists()


def test_simulate_answers_at_the_address_that_it_logs():
    command = [sys.executable, "-m", "app", "simulate", "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stderr.readline())["message"].removeprefix("listening on ")
            body = {"model": "local", "messages": [{"role": "user", "content": "Hello"}]}
            reply = ok(httpx.post(f"{url}/v1/chat/completions", json=body, trust_env=False))
        finally:
            process.terminate()
    assert reply["choices"][0]["message"]["content"].endswith("You said: Hello")
    assert process.returncode == 0


def test_the_command_line_loads_no_heavy_library_until_a_command_runs():
    program = "import sys, app.cli; app.cli.commands(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "typer" in loaded
    assert {"fastapi", "httpx", "pydantic", "rich", "sqlalchemy", "uvicorn"}.isdisjoint(loaded)
