"""The commands that work on the database, beside a service that uses it too."""

import re
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from app.values.money import format_dollars
from tests.support.world import SOUL, ok

HOSTILE = "[bold red]loud[/nothing] \x1b[2J\u202e"
SHOWN = r"[bold red]loud[/nothing] \x1b[2J\u202e"


@pytest.fixture
def session(world):
    """Warm, and built before an edit."""
    session = world.session()
    world.turn(session, "Hello")
    world.write("SOUL.md", f"{SOUL}Answer in French.")
    return session


@pytest.mark.store
def test_a_refresh_reaches_the_running_service(warmprefix, world, session):
    assert "Recorded epoch 1" in warmprefix("refresh").ok
    assert "0 applied, 1 pending" in warmprefix("epochs", "show", 1).ok

    world.expect_break("the refresh")
    assert world.turn(session, "Again")["cache"]["cause"] == "system_prompt_rebuild"
    assert b"Answer in French." in world.last.body
    assert "1 applied, 0 pending" in warmprefix("epochs", "show", 1).ok
    assert re.search(r"^1 .* cli:\S+ +default .* next_turn +1 +0$", warmprefix("epochs", "list").ok, re.M)
    assert warmprefix("epochs", "show", 1, "--json").json == ok(world.http.get("/refresh/1"))


def test_a_dry_run_shows_each_modes_cost_and_records_nothing(warmprefix, world, session):
    expected = world.refresh(dry_run=True)
    shown = warmprefix("refresh", "--dry-run").ok
    for mode, cost in expected["estimates"].items():
        assert re.search(
            rf"^{mode} +{cost['tokens']:,} +{re.escape(format_dollars(cost['usd']))}$", shown, re.M
        )
    assert "\n+Answer in French.\n" in shown
    assert warmprefix("refresh", "--dry-run", "--json").json["estimates"] == expected["estimates"]
    assert warmprefix("epochs", "list", "--json").json == []
    assert world.turn(session, "Again")["cache"]["prefix"] == "extended"


def test_a_terminal_gets_the_diff_in_colour_and_the_files_escapes_as_text(
    warmprefix, world, session, monkeypatch
):
    world.write("SOUL.md", SOUL.replace("Rule 7:", HOSTILE))
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    shown = warmprefix("refresh", "--dry-run").ok
    assert "\x1b[31m-Rule 7:" in shown
    assert f"\x1b[32m+{SHOWN}" in shown


def test_refresh_passes_every_option_on(warmprefix, world):
    world.profile("canary", toml='publish = "refresh"')
    session = world.session(profile="canary")
    world.turn(session, "Hello")
    first = ok(world.http.get(f"/sessions/{session}"))["version"]
    world.write("SOUL.md", "New.", profile="canary")

    options = ("--profile", "canary", "--mode", "when_cold", "--deadline", "1h", "--percent", 25, "--json")
    before = time.time()
    staged = warmprefix("refresh", *options).json
    assert (staged["profile"], staged["mode"], staged["percent"]) == ("canary", "when_cold", 25)
    assert staged["version"] != first
    recorded = warmprefix("epochs", "show", staged["epoch"], "--json").json
    assert before <= datetime.fromisoformat(recorded["due_at"]).timestamp() - 3600 <= time.time()

    back = warmprefix("refresh", "--session", session, "--version", first, "--json").json
    assert (back["session_id"], back["version"]) == (session, first)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("refresh", "--deadline", "soon"), "--deadline: must be a duration"),
        (("refresh", "--percent", "101"), "--percent"),
        (("refresh", "--profile", "absent"), "no profile 'absent'"),
        (("refresh", "--version", "absent"), "no version 'absent'"),
        (("epochs", "show", "9"), "no epoch 9"),
        (("sessions", "show", "absent"), "no session 'absent'"),
        (("sessions", "show", "caf\udce9"), "not valid UTF-8"),
    ],
)
def test_a_bad_argument_is_named_and_records_nothing(warmprefix, world, arguments, named):
    assert named in warmprefix(*arguments).error
    assert warmprefix("epochs", "list").ok == "No refreshes.\n"


def test_a_refresh_from_the_wrong_home_publishes_no_starter(
    warmprefix, world, session, tmp_path, monkeypatch
):
    monkeypatch.setenv("WARMPREFIX_HOME", str(tmp_path / "wrong"))
    assert session in warmprefix("sessions", "list").ok
    refused = warmprefix("refresh")
    assert refused.status == 1 and "no profile 'default'" in refused.err.splitlines()[-1]
    assert not (tmp_path / "wrong").exists()


def test_a_command_publishes_its_folders_edits_and_reverts_but_no_old_copy(
    warmprefix, world, session, tmp_path, monkeypatch
):
    def refresh(home, soul):
        shutil.copytree(world.home / "profiles", tmp_path / home / "profiles", dirs_exist_ok=True)
        (tmp_path / home / "profiles/default/SOUL.md").write_text(soul)
        monkeypatch.setenv("WARMPREFIX_HOME", str(tmp_path / home))
        return warmprefix("refresh", "--json").json

    first, _, third = refresh("desk", "A."), refresh("desk", "B."), refresh("ci", "C.")
    old = refresh("laptop", "A.")
    assert old["version"] == third["version"] and "use-folder" in old["warnings"][0]
    assert refresh("desk", "B.")["version"] == third["version"]
    assert refresh("desk", "A.")["version"] == first["version"]


def test_a_command_needs_no_key_and_is_no_replica(warmprefix, world, session, monkeypatch):
    monkeypatch.setenv("WARMPREFIX_API_KEYS", "web:k1")
    monkeypatch.setattr("app.services.container.Services.serving", lambda _: pytest.fail("it would serve"))
    versions = ok(world.http.get("/profiles/default/versions"))
    assert session in warmprefix("sessions", "list").ok
    assert ok(world.http.get("/profiles/default/versions")) == versions


def test_a_mistyped_home_is_not_made(warmprefix, home):
    assert "WARMPREFIX_HOME" in warmprefix("sessions", "list").error
    assert not home.exists()


def test_sessions_are_listed_and_shown_as_the_api_gives_them(warmprefix, world, monkeypatch):
    older, newer = world.session(user="ann"), world.session(user="bob")
    world.turn(older, "One")
    world.turn(older, "Two")
    ok(world.http.post(f"/sessions/{newer}/end"))

    def listed(*options):
        return [session["id"] for session in warmprefix("sessions", "list", "--json", *options).json]

    assert listed() == [newer, older]
    assert listed("--limit", 1) == listed("--status", "ended") == [newer]
    assert listed("--user", "ann") == [older]
    assert listed("--tenant", "other") == listed("--profile", "other") == []

    monkeypatch.setattr("app.cli.client._PAGE", 3)
    expected = ok(world.http.get(f"/sessions/{older}")) | {"messages": world.messages(older)}
    assert warmprefix("sessions", "show", older, "--json").json == expected


def test_users_text_is_neither_markup_nor_escapes(warmprefix, world):
    session = world.session(user="[/nothing]\x9b2J")
    world.turn(session, HOSTILE)
    assert r"[/nothing]\x9b2J" in warmprefix("sessions", "list").ok
    assert f"\n  {SHOWN}\n" in warmprefix("sessions", "show", session).ok
    assert warmprefix("sessions", "show", session, "--json").ok.replace("\n", "").isprintable()


def test_a_backup_holds_the_conversation_and_replaces_no_file(warmprefix, session, tmp_path, monkeypatch):
    copy = tmp_path / "copy.db"
    assert str(copy) in warmprefix("backup", copy).ok
    assert "exists already" in warmprefix("backup", copy).error
    monkeypatch.setenv("WARMPREFIX_DATABASE_URL", f"sqlite:///{copy}")
    assert "You said: Hello" in warmprefix("sessions", "show", session).ok


def test_migrate_makes_the_database_and_refuses_one_that_is_too_new(warmprefix, home):
    assert warmprefix("migrate").ok == warmprefix("migrate").ok
    assert warmprefix("sessions", "list").ok == "No sessions.\n"
    with closing(sqlite3.connect(home / "warmprefix.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert warmprefix("migrate").ok == "The database has schema 9999.\n"
    with closing(sqlite3.connect(home / "warmprefix.db")) as database, database:
        database.execute("UPDATE counters SET value = 9998 WHERE name = 'oldest_schema'")
    assert "schema 9999, which is newer" in warmprefix("migrate").error
