import io
import json
import sys
import time
from typing import NamedTuple

import pytest

from app.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def ok(self):
        """The output of a command that must have succeeded."""
        assert (self.status, self.err) == (0, "")
        return self.out

    @property
    def json(self):
        return json.loads(self.ok)

    @property
    def error(self):
        """The one line of a command that must have failed."""
        assert self.status == 1
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMPREFIX_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def warmprefix(home, monkeypatch, capsys):
    """Runs the command in this process."""

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "argv", ["warmprefix", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as exited:
            main()
        return Ran(exited.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def world(world, monkeypatch):
    """The service, on the database that the commands use and at their time of day."""
    monkeypatch.setenv("WARMPREFIX_DATABASE_URL", world.settings["database_url"])
    world.clock.now = time.time()
    return world
