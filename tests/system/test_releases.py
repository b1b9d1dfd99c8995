"""Every release continues the sessions of every earlier one, with the very bytes that it would have sent."""

import json
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, func, select

from app import __version__
from app.store.engines import open_engine
from app.store.schema import HEAD
from app.store.sharing.trees import digest_of
from tests.data.write_release import (
    PROVIDER,
    RELAY,
    RELEASES,
    SHOP,
    bearer,
    lock,
    resend,
    shop_profile,
    shop_server,
)
from tests.support.kubernetes import CONTAINER
from tests.support.process import ROOT
from tests.support.relay import CLAUDE_CODE_USERS
from tests.support.ui_page import Page
from tests.support.world import KINDS, ok

CONTENT = (
    "SELECT session_id, generation, position, role, tokens, fragment FROM entries",
    "SELECT session_id, number, turn_id, created_at, rewound, said FROM messages",
)


SETS = sorted(RELEASES.glob("*"))


def sets_since(schema):
    sets = [folder for folder in SETS if folder.name >= schema]
    return pytest.mark.parametrize("release", sets, ids=lambda folder: folder.name)


def frozen_in(release):
    return json.loads((release / "cases.json").read_text())


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    server = shop_server(tmp_path_factory.mktemp("shop"))
    with server.over_http() as server.url:
        yield server


def continue_all(world, release, before):
    for name, case in frozen_in(release)["cases"].items():
        before(case)
        cache = world.turn(case["session"], **case["turn"])["cache"]
        assert world.last.body == (release / f"{name}.request").read_bytes(), name
        assert (cache["prefix"], cache["rebuilt"]) == ("extended", False), name


def restore(request, world, release, file, change="", shop_url=None):
    """Give the world the release's time, and its database in its schema. Returns its rows of content."""
    frozen, dump = frozen_in(release), (release / "database.sql").read_text("utf-8")
    world.clock.now = frozen["now"]
    with closing(sqlite3.connect(file)) as old:
        old.executescript(dump.replace(PROVIDER, world.sim_url).replace(SHOP, shop_url or world.sim_url))
        old.executescript(change)
        world.settings["database_url"] = f"sqlite:///{file}"
        if request.config.getoption("--database") == "postgresql":
            world.settings["database_url"] = request.getfixturevalue("postgres").new_database()
            copy_to_postgresql(old, release.name, world.settings["database_url"])
        content = [old.execute(sql).fetchall() for sql in CONTENT]
    if "credentials" in frozen:
        lock(world)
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


def as_far_as(frozen, shown):
    """Return what is shown now, without the fields that have been added since the release."""
    if isinstance(frozen, dict) and isinstance(shown, dict):
        return {name: as_far_as(value, shown[name]) for name, value in frozen.items()}
    if isinstance(frozen, list) and isinstance(shown, list):
        return [as_far_as(*pair) for pair in zip(frozen, shown, strict=True)]
    return shown


def approve(world, release, shop, **headers):
    """Approve the call that waits, and check that it alone runs and that the request extends the last."""
    case, before = frozen_in(release)["approval"], len(shop.calls)
    assert world.turn(case["session"], **case["turn"], headers=headers)["status"] == "completed"
    assert shop.calls[before:] == [{"name": "refund", "arguments": {"text": "Refunded."}}]
    assert world.last.body == (release / "approval-given.request").read_bytes()
    up_to_its_last_message = (release / "approval-asked.request").read_bytes().rpartition(b"]")[0]
    assert world.last.body.startswith(up_to_its_last_message)


def test_the_changelog_and_the_manifest_name_this_version():
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert CONTAINER["image"].endswith(f":{__version__}")


def test_this_schema_has_its_set():
    assert (RELEASES / HEAD / "database.sql").is_file(), "run python -m tests.data.write_release"


@pytest.mark.store
@sets_since("0001")
def test_a_released_database_continues_unchanged(request, world, release, tmp_path):
    world.profile(**RELAY)
    content = restore(request, world, release, tmp_path / "old.db")
    assert [set(world.sql(sql)) for sql in CONTENT] == [set(rows) for rows in content]

    def read_whole(case):
        texts = [message["text"] for message in world.messages(case["session"])]
        assert texts == [message["text"] for message in case["export"]["transcript"]]

    continue_all(world, release, read_whole)

    for name, sent in frozen_in(release).get("resent", {}).items():
        assert resend(world, sent) == sent["session"], name
        assert world.last.body == (release / f"{name}.request").read_bytes(), name
    assert "Lives in Oslo" in world.http.get("/users/ada/memory?profile=anthropic").text


@pytest.mark.store
@sets_since("0001")
def test_a_released_database_shares_its_rows_and_erases_them(request, world, release, tmp_path):
    restore(request, world, release, tmp_path / "old.db")
    whole = "WHERE pieces IS NULL"  # a row's digest also covers a file or a text that is stored apart
    for role, tokens, fragment, digest in world.sql(
        f"SELECT role, tokens, fragment, digest FROM entries {whole}"
    ):
        assert digest == digest_of(f"{role} {tokens} ".encode() + fragment)
    for said, digest in world.sql(f"SELECT said, digest FROM messages {whole} AND entry IS NULL"):
        assert digest == digest_of(said.encode())

    def replace_by_a_fork(case):
        shown, parent = world.messages(case["session"]), case["session"]
        case["session"] = ok(world.http.post(f"/sessions/{parent}/fork"), 201)["id"]
        ok(world.http.delete(f"/sessions/{parent}"), 204)
        assert str(world.messages(case["session"])) == str(shown).replace(parent, case["session"])

    continue_all(world, release, replace_by_a_fork)

    for (session,) in world.sql("SELECT id FROM sessions"):
        ok(world.http.delete(f"/sessions/{session}"), 204)
    assert [world.sql(sql) for sql in (*CONTENT, "SELECT id FROM pieces")] == [[], [], []]


@pytest.mark.store
def test_a_released_databases_claude_code_sessions_get_their_user(request, world, tmp_path):
    change = f"UPDATE sessions SET user_id = '{CLAUDE_CODE_USERS[0]}'"
    restore(request, world, RELEASES / "0008", tmp_path / "old.db", change)
    assert set(world.sql("SELECT kind = 'relay', user_id FROM sessions")) == {
        (True, "claude-code-0123456789ab"),
        (False, CLAUDE_CODE_USERS[0]),
    }


@pytest.mark.store
@sets_since("0001")
def test_a_released_export_continues_unchanged(world, release):
    world.clock.now = frozen_in(release)["now"]
    for kind in KINDS:
        world.profile(kind, kind=kind, soul="Rewritten since.", toml='toolsets = ["memory", "skills"]')

    continue_all(
        world, release, lambda case: ok(world.http.post("/sessions/import", json=case["export"]), 201)
    )


@pytest.mark.store
@sets_since("0009")
def test_a_released_databases_user_finds_their_chat_and_approves_its_call(
    request, world, release, shop, tmp_path
):
    restore(request, world, release, tmp_path / "old.db", shop_url=shop.url)
    user = bearer(frozen_in(release)["credentials"]["user_tokens"][0])

    _, reply = ok(Page(world, "order-81", user, "shop").get("messages"))
    states = [part["state"] for part in reply["parts"] if "toolCallId" in part]
    assert states == ["output-available", "approval-requested"]
    approve(world, release, shop, **user)


@pytest.mark.store
@sets_since("0009")
def test_a_released_exports_call_runs_once_it_is_approved(world, release, shop):
    world.clock.now = frozen_in(release)["now"]
    shop_profile(world, shop.url)
    ok(world.http.post("/sessions/import", json=frozen_in(release)["approval"]["export"]), 201)
    approve(world, release, shop)


@pytest.mark.store
@sets_since("0009")
def test_a_released_databases_keys_and_user_tokens_open_what_they_did(request, world, release, tmp_path):
    restore(request, world, release, tmp_path / "old.db")
    frozen = frozen_in(release)
    key, tokens = bearer(frozen["credentials"]["key"]), frozen["credentials"]["user_tokens"]
    case = frozen["cases"]["anthropic-forked"]

    world.turn(case["session"], **case["turn"], headers=key)
    assert world.last.body == (release / "anthropic-forked.request").read_bytes()
    ok(world.http.get("/keys", headers=key), 403)
    ok(world.http.get("/sessions", headers=bearer(frozen["credentials"]["revoked"])), 401)
    for token in tokens:
        listed = ok(world.http.get("/sessions", headers=bearer(token)))["data"]
        assert [session["id"] for session in listed] == [frozen["approval"]["session"]]
    world.clock.advance(900)
    assert [world.http.get("/sessions", headers=bearer(token)).status_code for token in tokens] == [401, 401]


@pytest.mark.store
@sets_since("0009")
def test_a_released_databases_guarded_rollout_goes_on(request, world, release, tmp_path):
    restore(request, world, release, tmp_path / "old.db")
    frozen = frozen_in(release)["rollout"]

    def reviewed():
        world.settle()
        return ok(world.http.get(f"/refresh/{frozen['epoch']}"))["rollout"]

    world.clock.advance(60)
    waiting, decisions = reviewed(), frozen["shown"]["decisions"]
    assert (waiting["state"], waiting["percent"]) == ("running", 60)
    assert as_far_as(decisions, waiting["decisions"]) == decisions

    world.turn(frozen["inside"], "Hello")  # the step's other turn is in the release's data
    assert world.last.system_text.startswith("Edition 2.")
    assert [each["action"] for each in reviewed()["decisions"]] == ["start", "widen", "complete"]
    assert world.turn(frozen["outside"], "Hello")["cache"]["cause"] == "system_prompt_rebuild"
    assert world.last.system_text.startswith("Edition 2.")


@pytest.mark.store
@sets_since("0009")
def test_a_released_databases_rehearsal_reads_the_same_until_its_session_is_erased(
    request, world, release, tmp_path
):
    restore(request, world, release, tmp_path / "old.db")
    frozen = frozen_in(release)["rehearsal"]
    path, (pair,) = f"/rehearsals/{frozen['id']}", frozen["data"]

    assert as_far_as(frozen, ok(world.http.get(path))) == frozen
    ok(world.http.delete(f"/sessions/{pair['session_id']}"), 204)
    assert ok(world.http.get(path))["data"] == []
