"""The service as a process of its own, which can be killed, paused and asked to stop."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

from tests.support.ports import free_port

ROOT = Path(__file__).parents[2]
START_SECONDS = 120
_NOT_INHERITED = ("WARMPREFIX_", "OPENAI_", "ANTHROPIC_")
_FEW_COLLECTIONS = "import atexit, gc; gc.set_threshold(500_000); atexit.register(gc.freeze)\n"


def python_program(source, python=sys.executable):
    """Return the command for a program. Collecting garbage would take half the time of importing an SDK."""
    return python, "-c", _FEW_COLLECTIONS + source


def python_module(name, python=sys.executable):
    """Return a command like `python -m name`, which collects garbage as seldom as `python_program`."""
    source = f"import runpy; runpy.run_module({name!r}, run_name='__main__', alter_sys=True)"
    return python_program(source, python)


class ServiceProcess:
    """Keeps its port and its log across starts. `settings` are those of `app.settings`, by name."""

    def __init__(self, home, log, **settings):
        self.root = ROOT
        """The folder with the package `app` that the next start runs."""
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = Path(log)
        self._process = None
        self.environ = {
            **{name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)},
            **{
                f"WARMPREFIX_{name.upper()}": str(value)
                for name, value in {"home": home, "shutdown_delay_seconds": 0, **settings}.items()
                if value is not None
            },
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self._process.pid

    @property
    def records(self):
        """What it has logged so far, one dict for each line."""
        return [_record(line) for line in self._log.read_text(errors="replace").splitlines()]

    def start(self):
        """Return once it is ready for turns."""
        command = [sys.executable, "-m", "app", "serve", "--port", str(self.port)]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.root, env=self.environ, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False, verify=False) as client:
            while not self._is_ready(client):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self.kill()
                    raise RuntimeError(f"The service did not start:\n{self._log.read_text()[-3000:]}")
                time.sleep(0.05)

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def terminate(self):
        self._process.terminate()

    def interrupt(self):
        self._process.send_signal(signal.SIGINT)

    def wait(self, seconds=60):
        """Its exit status."""
        return self._process.wait(seconds)

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def _is_ready(self, client):
        try:
            return client.get(f"{self.url}/readyz").status_code == 200
        except httpx.TransportError:
            return False


def _record(line):
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    return record if isinstance(record, dict) else {"level": None, "message": line}
