"""Every release continues the sessions of every earlier one, with the very bytes that it would have sent."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.data.write_release import PROVIDER, RELEASES
from tests.support.world import KINDS, ok


@pytest.fixture(params=sorted(RELEASES.glob("*")), ids=lambda folder: folder.name)
def release(request):
    return request.param


def continue_all(world, release, before):
    frozen = json.loads((release / "cases.json").read_text())
    world.clock.now = frozen["now"]
    for name, case in frozen["cases"].items():
        before(case)
        cache = world.turn(case["session"], **case["turn"])["cache"]
        assert world.last.body == (release / f"{name}.request").read_bytes(), name
        assert (cache["prefix"], cache["rebuilt"]) == ("extended", False), name


def test_a_released_database_continues_unchanged(world, release, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((release / "database.sql").read_text("utf-8").replace(PROVIDER, world.sim_url))
    world.settings["database_url"] = f"sqlite:///{tmp_path / 'old.db'}"

    continue_all(world, release, lambda case: world.messages(case["session"]))

    assert "Lives in Oslo" in world.http.get("/users/ada/memory?profile=anthropic").text


@pytest.mark.store
def test_a_released_export_continues_unchanged(world, release):
    for kind in KINDS:
        world.profile(kind, kind=kind, soul="Rewritten since.", toml='toolsets = ["memory", "skills"]')

    continue_all(
        world, release, lambda case: ok(world.http.post("/sessions/import", json=case["export"]), 201)
    )
