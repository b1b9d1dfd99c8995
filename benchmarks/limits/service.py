"""The service as a process under a memory cap, and a client for each of its tenants."""

import json
import resource
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.speed.processes import Server, serve

MEMORY_CAP = 2 * 2**30
LOUD, QUIET, ADMIN = "loud-key-0123456789", "quiet-key-0123456789", "admin-key-0123456789"

_PROFILE = """\
model = "{model}"

[provider]
kind = "{kind}"
base_url = "{url}"
# No input is too long for the model, so each one goes the whole way.
context_window = 100000000

[relay]
repairs = {repairs}
"""
_PROFILES = {
    "default": ("stub", "openai-compatible", "/v1", []),
    "claude": ("claude-sonnet-4-5", "anthropic", "", ["markers", "tool_order", "clock"]),
    "gpt": ("gpt-5", "openai", "/v1", []),
}


@dataclass(frozen=True)
class Request:
    path: str
    body: Any = None
    """Bytes, or a value to send as JSON."""
    method: str = "POST"
    key: str = LOUD
    headers: Mapping[str, str] = field(default_factory=dict)

    def encoded(self) -> bytes:
        if self.body is None or isinstance(self.body, bytes):
            return self.body or b""
        return json.dumps(self.body, separators=(",", ":")).encode()


class Client:
    def __init__(self, server: Server) -> None:
        self._address = server.url.removeprefix("http://")

    def send(self, request: Request) -> tuple[int, bytes]:
        connection = HTTPConnection(self._address, timeout=120)
        headers = {"Authorization": f"Bearer {request.key}", **request.headers}
        try:
            connection.request(request.method, request.path, request.encoded(), headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def ok(self, path: str, body: Any = None, method: str = "POST", key: str = LOUD) -> Any:
        status, reply = self.send(Request(path, body, method, key))
        if status >= 300:
            raise RuntimeError(f"{method} {path} got {status}: {reply[:300]!r}")
        return json.loads(reply)


@contextmanager
def service(home: Path, stub: Server) -> Iterator[Server]:
    """With its default settings. `home` may hold an earlier start's database."""
    for name, (model, kind, path, repairs) in _PROFILES.items():
        (folder := home / "profiles" / name).mkdir(parents=True, exist_ok=True)
        text = _PROFILE.format(model=model, kind=kind, url=stub.url + path, repairs=json.dumps(repairs))
        (folder / "profile.toml").write_text(text)
        (folder / "SOUL.md").write_text("Be brief.")
    env = {
        "WARMPREFIX_HOME": str(home),
        "WARMPREFIX_SHUTDOWN_DELAY_SECONDS": "0",
        "WARMPREFIX_API_KEYS": f"loud:{LOUD},quiet:{QUIET}",
        "WARMPREFIX_ADMIN_KEYS": f"admin:{ADMIN}",
        "ANTHROPIC_API_KEY": "dummy",
        "OPENAI_API_KEY": "dummy",
    }
    with serve([sys.executable, "-m", "app", "serve"], ready="/readyz", folder=home, env=env) as server:
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        yield server
