"""Runs the built image as a container engine would: with its own user, entry point and command."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.world import until
from tests.system.image.build import output

SECONDS = 120


class Container:
    """A fresh copy of the image's files. `volumes` and `environ` apply to every program that it runs."""

    def __init__(self, log, bytecode):
        image = os.environ["TEST_IMAGE"]
        self.config = json.loads(output("buildah", "inspect", "--type=image", image))["Docker"]["config"]
        self._name = output("buildah", "from", "--pull=never", image)
        # buildah would lay a volume of its own over the one that a test mounts.
        output("buildah", "config", *(f"--volume={path}-" for path in self.config["Volumes"]), self._name)
        self._bytecode = bytecode
        self.root = Path(output("buildah", "mount", self._name))
        self.command = (*self.config["Entrypoint"], *self.config["Cmd"])
        self.volumes, self.environ, self.log = [], {}, log

    def remove(self):
        output("buildah", "rm", self._name)

    def run(self, *command):
        """Run a program to its end."""
        return subprocess.run(
            self._inside(command), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=SECONDS
        )

    def is_healthy(self):
        form, *command = self.config["Healthcheck"]["Test"]
        assert form == "CMD"
        return self.run(*command).returncode == 0

    @contextmanager
    def serving(self):
        """Start the image's command. Yields the process, and a client of the port that the image exposes."""
        (port,) = self.config["ExposedPorts"]
        # Not 127.0.0.1, which would answer even if the service listened on that address alone.
        url = f"http://127.0.0.2:{port.removesuffix('/tcp')}"
        with (
            self.log.open("wb") as log,
            subprocess.Popen(
                self._inside(self.command), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            ) as process,
            httpx.Client(base_url=url, timeout=SECONDS, trust_env=False) as http,
        ):

            def listening():
                assert process.poll() is None, self.log.read_text()
                return "listening on" in self.log.read_text()

            try:
                until(listening, SECONDS)
                yield process, http
            finally:
                with suppress(OSError, ValueError):
                    os.kill(entry_point(process), signal.SIGKILL)

    def _inside(self, command):
        # Each start would otherwise compile the standard library again.
        options = [f"--volume={self._bytecode}:/var/tmp", "--env=PYTHONPYCACHEPREFIX=/var/tmp"]
        options += [f"--volume={volume}" for volume in self.volumes]
        options += [f"--env={name}={value}" for name, value in self.environ.items()]
        return ["buildah", "run", *options, self._name, "--", *command]


def entry_point(process):
    """Return the id of the program that `buildah run` started, to which an engine would send its signals."""
    if process.poll() is not None:
        raise ProcessLookupError
    pid = process.pid
    while Path(f"/proc/{pid}/cmdline").read_text().startswith("buildah"):
        (pid,) = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return int(pid)
