"""Real MCP servers for tests: one that files steer, and the published mcp-server-time."""

import fcntl
import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.process import python_module

ROOT = Path(__file__).parents[2]
TIME_SERVER = "mcp-server-time==2026.10.19"


def tool(name, description="A tool.", **properties):
    """A tool to offer; `properties` gives each argument's JSON type. Its name decides what it does:

    die      exits in mid-call              huge    returns `size` characters
    hang     waits for `release()`          about   returns its pid, cwd, env and token as JSON
    freeze   blocks the whole process       fail    returns an error result
    refuse   answers with a protocol error  raw     returns its arguments as the result object

    Any other returns its `text` argument, or else its own name.
    """
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"name": name, "description": description, "inputSchema": schema}


class SteeredServer:
    """`tools` are names or the results of `tool()`. A `legacy` server speaks the protocol of 2025."""

    def __init__(self, folder, tools=("echo",), *, gated=False, legacy=False, page_size=100):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.command = [sys.executable, str(ROOT / "tests/support/mcp_servers/steered.py"), str(self.folder)]
        self._settings = {"legacy": legacy, "page_size": page_size}
        self._port = 0
        self.offer(*tools)
        if gated:
            (self.folder / "gate").touch()

    def toml(self, name):
        return f"[mcp.{name}]\ncommand = {json.dumps(self.command)}\n"

    def offer(self, *tools, announce=True):
        """Replace the tools, in this order, whether or not the server is running."""
        tools = [tool(each, text="string") if isinstance(each, str) else each for each in tools]
        draft = self.folder / "settings.draft"
        draft.write_text(json.dumps(self._settings | {"tools": tools, "announce": announce}))
        draft.replace(self.folder / "settings.json")

    def open_gate(self):
        (self.folder / "gate").unlink()

    def release(self):
        (self.folder / "released").touch()

    def break_starts(self):
        (self.folder / "broken").touch()

    def mend(self):
        (self.folder / "broken").unlink()

    @property
    def calls(self):
        """Every call that arrived, as {name, arguments}, across restarts."""
        return self._records("calls")

    @property
    def listings(self):
        return self._records("listings").count(0)

    @property
    def pids(self):
        """One for each start."""
        return self._records("pids")

    @contextmanager
    def over_http(self):
        """Yield the URL, which takes connections at once and is the same each time."""
        with socket.create_server(("127.0.0.1", self._port)) as listener:
            self._port = listener.getsockname()[1]
            command = [*self.command, "--socket", str(listener.fileno())]
            process = subprocess.Popen(command, pass_fds=[listener.fileno()])
        try:
            yield f"http://127.0.0.1:{self._port}/mcp"
        finally:
            process.kill()
            process.wait()

    def _records(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def is_running(pid):
    """A zombie that nobody has reaped yet does not count."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        if sys.platform == "linux":
            return False
    return subprocess.run(["ps", "-p", str(pid)], capture_output=True).returncode == 0


def time_server_command():
    """Install the server on first use, apart from this project and whichever SDK it uses."""
    environment = ROOT / ".tools/mcp-time"
    python, stamp = environment / "bin/python", environment / "installed"
    environment.parent.mkdir(exist_ok=True)
    with environment.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and stamp.exists() and stamp.read_text() == TIME_SERVER):
            subprocess.run(
                [sys.executable, "-m", "venv", "--clear", "--without-pip", environment], check=True
            )
            pip = [sys.executable, "-m", "pip", "--python", python]
            subprocess.run([*pip, "install", "--quiet", TIME_SERVER], check=True)
            stamp.write_text(TIME_SERVER)
    return [*python_module("mcp_server_time", str(python)), "--local-timezone", "UTC"]
