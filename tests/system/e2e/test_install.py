"""Each way of installing gives a service that works away from this checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from app import __version__
from tests.support.world import ok, until

ROOT = Path(__file__).parents[3]
SHIPPED = (".gitignore", "Makefile", "README.md", "app", "constraints.txt", "pyproject.toml")
# What the make that runs these tests would pass down to another.
NOT_INHERITED = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS", "VENV", "ARGS", "PYTHONPATH")
INSTALL_SECONDS = 600


def environment():
    inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    return inherited | {"PIP_CONSTRAINT": str(ROOT / "constraints.txt")}


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, env=environment(), check=True, timeout=INSTALL_SECONDS)


def copy(names, folder):
    for name in names:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files as they are now, committed or not, in a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    copy(SHIPPED, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (("init", "--quiet"), ("add", "."), ("commit", "--quiet", "--message", "Snapshot")):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def clone(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", repository, folder, cwd=folder)
    return folder


@pytest.fixture
def programs(clone):
    """The bin folder of an environment without warmprefix.

    It keeps the dependencies that `make run` or another test installed, which saves minutes.
    """
    venv = clone / ".venv-run"
    if not venv.exists():
        run(sys.executable, "-m", "venv", venv, cwd=clone)
    run(venv / "bin/pip", "uninstall", "--quiet", "--yes", "warmprefix", cwd=venv)
    (venv / "installed").unlink(missing_ok=True)
    return venv / "bin"


@contextmanager
def serving(*command, cwd):
    log = cwd / "service.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, cwd=cwd, env=environment(), stdout=output, stderr=output, start_new_session=True
        ) as process,
    ):

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"listening on (http://[\d.:]+)", log.read_text())

        try:
            with httpx.Client(
                base_url=until(address, INSTALL_SECONDS)[1], timeout=60, trust_env=False
            ) as http:
                yield http
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def assert_serves(*command, cwd):
    with serving(*command, cwd=cwd) as http:
        turn = ok(http.post("/turns", json={"key": "first", "input": "Hello"}))
        assert (turn["model"], turn["text"]) == ("simulator", "(Simulated reply.) You said: Hello")

        page = http.get("/console", follow_redirects=True)
        assert (page.status_code, page.headers["content-type"].split(";")[0]) == (200, "text/html")
        (sheet, *_) = re.findall(r'href="([^"]+\.css[^"]*)"', page.text)
        assert http.get(page.url.join(sheet)).status_code == 200
    assert (cwd / "warmprefix-home/profiles/default/SOUL.md").is_file()


def test_make_run_serves_from_a_fresh_clone(clone):
    assert_serves("make", "run", "ARGS=--port 0", f"PYTHON={sys.executable}", cwd=clone)


def test_a_built_wheel_serves(repository, programs, tmp_path):
    run(programs / "pip", "wheel", "--quiet", "--no-deps", repository, cwd=tmp_path)
    (wheel,) = tmp_path.glob(f"warmprefix-{__version__}-*.whl")
    run(programs / "pip", "install", "--quiet", wheel, cwd=tmp_path)
    assert_serves(programs / "warmprefix", "serve", "--port", "0", cwd=tmp_path)


def test_an_install_from_a_git_url_serves(repository, programs, tmp_path):
    run(programs / "pip", "install", "--quiet", f"git+{repository.as_uri()}", cwd=tmp_path)
    assert_serves(programs / "warmprefix", "serve", "--port", "0", cwd=tmp_path)
