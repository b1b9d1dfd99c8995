"""Every release continues the sessions of every earlier one, with the very bytes that it would have sent."""

import json
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, func, select

from app.store.engines import open_engine
from app.store.schema import HEAD
from app.store.sharing.trees import digest_of
from tests.data.write_release import PROVIDER, RELAY, RELEASES, resend
from tests.support.process import ROOT
from tests.support.relay import CLAUDE_CODE_USERS
from tests.support.world import KINDS, ok

CONTENT = (
    "SELECT session_id, generation, position, role, tokens, fragment FROM entries",
    "SELECT session_id, number, turn_id, created_at, rewound, said FROM messages",
)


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


def restore(request, world, release, file, change=""):
    """Give the world the release's database, in the release's schema. Returns its rows of content."""
    with closing(sqlite3.connect(file)) as old:
        old.executescript((release / "database.sql").read_text("utf-8").replace(PROVIDER, world.sim_url))
        old.executescript(change)
        world.settings["database_url"] = f"sqlite:///{file}"
        if request.config.getoption("--database") == "postgresql":
            world.settings["database_url"] = request.getfixturevalue("postgres").new_database()
            copy_to_postgresql(old, release.name, world.settings["database_url"])
        content = [old.execute(sql).fetchall() for sql in CONTENT]
    if "keys" in json.loads((release / "cases.json").read_text()):
        world.settings["admin_keys"] = "ops:admin-key"
        world.http.headers["authorization"] = "Bearer admin-key"
    return content


def copy_to_postgresql(old, revision, url):
    engine, config, tables = open_engine(url, connections=1, lease_seconds=30), Config(), MetaData()
    config.set_main_option("script_location", str(ROOT / "app/store/migrations"))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
        tables.reflect(connection)
        connection.exec_driver_sql(f"TRUNCATE {', '.join(tables.tables)}")
        for table in tables.sorted_tables:
            rows = old.execute(f"SELECT * FROM {table.name}")
            for row in rows:
                connection.execute(
                    table.insert(), {c[0]: v for c, v in zip(rows.description, row, strict=True)}
                )
            if (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                connection.execute(select(func.setval(sequence, func.max(serial))))
    engine.dispose()


def test_this_schema_has_its_set():
    assert (RELEASES / HEAD / "database.sql").is_file(), "run python -m tests.data.write_release"


@pytest.mark.store
def test_a_released_database_continues_unchanged(request, world, release, tmp_path):
    world.profile(**RELAY)
    content = restore(request, world, release, tmp_path / "old.db")
    assert [set(world.sql(sql)) for sql in CONTENT] == [set(rows) for rows in content]

    continue_all(world, release, lambda case: world.messages(case["session"]))

    frozen = json.loads((release / "cases.json").read_text())
    for key, status in frozen.get("keys", {}).items():
        ok(world.http.get("/sessions", headers={"authorization": f"Bearer {key}"}), status)
    for name, sent in frozen.get("resent", {}).items():
        assert resend(world, sent) == sent["session"], name
        assert world.last.body == (release / f"{name}.request").read_bytes(), name
    assert "Lives in Oslo" in world.http.get("/users/ada/memory?profile=anthropic").text


@pytest.mark.store
def test_a_released_database_shares_its_rows_and_erases_them(request, world, release, tmp_path):
    restore(request, world, release, tmp_path / "old.db")
    for role, tokens, fragment, digest in world.sql("SELECT role, tokens, fragment, digest FROM entries"):
        assert digest == digest_of(f"{role} {tokens} ".encode() + fragment)
    for said, digest in world.sql("SELECT said, digest FROM messages"):
        assert digest == digest_of(said.encode())

    def replace_by_a_fork(case):
        shown, parent = world.messages(case["session"]), case["session"]
        case["session"] = ok(world.http.post(f"/sessions/{parent}/fork"), 201)["id"]
        ok(world.http.delete(f"/sessions/{parent}"), 204)
        assert str(world.messages(case["session"])) == str(shown).replace(parent, case["session"])

    continue_all(world, release, replace_by_a_fork)

    for (session,) in world.sql("SELECT id FROM sessions"):
        ok(world.http.delete(f"/sessions/{session}"), 204)
    assert [world.sql(sql) for sql in CONTENT] == [[], []]


@pytest.mark.store
def test_a_released_databases_claude_code_sessions_get_their_user(request, world, tmp_path):
    change = f"UPDATE sessions SET user_id = '{CLAUDE_CODE_USERS[0]}'"
    restore(request, world, RELEASES / "0008", tmp_path / "old.db", change)
    assert set(world.sql("SELECT kind = 'relay', user_id FROM sessions")) == {
        (True, "claude-code-0123456789ab"),
        (False, CLAUDE_CODE_USERS[0]),
    }


@pytest.mark.store
def test_a_released_export_continues_unchanged(world, release):
    for kind in KINDS:
        world.profile(kind, kind=kind, soul="Rewritten since.", toml='toolsets = ["memory", "skills"]')

    continue_all(
        world, release, lambda case: ok(world.http.post("/sessions/import", json=case["export"]), 201)
    )
