"""Clients that two generators make from the OpenAPI document, with their default settings."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from app.simulator import Reply
from tests.support.process import ROOT

HERE = Path(__file__).parent
TOOLS = ROOT / ".tools/generators"
PATH = os.pathsep.join((str(TOOLS / "bin"), str(TOOLS / "node_modules/.bin"), os.environ["PATH"]))


@pytest.fixture
def run(world, tmp_path):
    """Runs a command, with a bare environment, in a folder that has the document."""
    assert (TOOLS / "installed").exists(), "`make test-e2e` installs the generators"
    (tmp_path / "openapi.json").write_bytes(world.http.get("/openapi.json").content)

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env={"PATH": PATH}, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_typescript_client_compiles_and_takes_turns(world, run, tmp_path):
    for name in ("package.json", "client.ts"):
        shutil.copy(HERE / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    run("openapi-typescript", "openapi.json", "-o", "schema.ts")
    run("tsc", "--strict", "--target", "es2022", "--module", "nodenext", "--skipLibCheck", "client.ts")
    world.sim.script(Reply("One."), Reply("Two."), Reply("Three.", chunks=3), Reply("Four."))

    said = json.loads(run("node", "client.js", world.url))

    assert said == ["One.", "Two.", "Three.", "completed", "number", "One.", "Four.", "invalid_request"]


def test_the_python_client_has_every_schema_and_takes_turns(world, run, tmp_path):
    run("openapi-python-client", "generate", "--path", "openapi.json", "--fail-on-warning")
    script = shutil.copy(HERE / "client.py", tmp_path / "warmprefix-client")
    world.sim.script(Reply("One."), Reply("Two."))

    said = json.loads(run("python", script, world.url))

    assert said == ["One.", "Two.", 1, "notes", "session_not_found", "TurnOut", "BrowserTurn"]
