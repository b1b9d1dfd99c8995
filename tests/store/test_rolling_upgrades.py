"""A migration leaves the previous release able to serve, and this release serves on what the next stores."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from alembic import op
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from app.store import engines, schema, tables
from tests.support.chat_client import Client
from tests.support.migrations import LAST_WITH_DOWNTIME, breaking, statements_of
from tests.support.relay import Agent, relay_profile
from tests.support.world import ok, until

STORE = Path(schema.__file__).parent


def notes(*items):
    op.create_table("notes", sa.Column("id", sa.Text, primary_key=True), *items)


def of_a_session(**options):
    return sa.Column("session_id", sa.Text, sa.ForeignKey("sessions.id", **options), index=True)


def add_to_sessions(*items, **options):
    op.add_column("sessions", sa.Column("mood", sa.Text, *items, **options))


def set_default(table, column):
    with op.batch_alter_table(table) as batch:
        batch.alter_column(column, server_default="0")


HARMLESS = {
    "a table with an index": lambda: notes(of_a_session(ondelete="CASCADE")),
    "an optional column": add_to_sessions,
    "a column with a default": lambda: add_to_sessions(nullable=False, server_default="calm"),
    "a default": lambda: set_default("sessions", "title"),
    "dropping what no release uses": lambda: op.drop_column("sessions", "long_unused"),
}
BREAKING = {
    "a required column": lambda: add_to_sessions(nullable=False),
    "a default that rewrites the table": lambda: add_to_sessions(server_default=sa.func.random()),
    "a unique column": lambda: add_to_sessions(unique=True),
    "a reference that stops an erasure": lambda: notes(of_a_session()),
    "an index on a table in use": lambda: op.create_index("by_title", "sessions", ["title"]),
    "a constraint": lambda: op.create_check_constraint("titled", "sessions", "title <> ''"),
    "a new name": lambda: op.alter_column("sessions", "title", new_column_name="name"),
    "a new type": lambda: op.alter_column("sessions", "title", type_=sa.LargeBinary),
    "requiring a column": lambda: op.alter_column("sessions", "title", nullable=False),
    "dropping a column": lambda: op.drop_column("sessions", "title"),
    "dropping what the previous release uses": lambda: op.drop_column("sessions", "just_unused"),
    "dropping a table": lambda: op.drop_table("jobs"),
    "changing rows": lambda: op.execute("UPDATE sessions SET title = ''"),
    "copying rows": lambda: (notes(), op.execute("INSERT INTO notes (id) SELECT id FROM sessions")),
}


def test_each_migration_leaves_the_previous_release_able_to_serve():
    scripts = {each.revision: each for each in ScriptDirectory(str(STORE / "migrations")).walk_revisions()}
    for revision, script in scripts.items():
        assert re.fullmatch(r"\d{4}", revision), "revisions are compared in the order of their numbers"
        if revision > LAST_WITH_DOWNTIME:
            assert breaking(statements_of(script.module.upgrade), schema.OLDEST) == [], revision
    assert schema.OLDEST in scripts
    assert schema.OLDEST < schema.HEAD or schema.HEAD == LAST_WITH_DOWNTIME


@pytest.mark.parametrize("change", HARMLESS | BREAKING)
def test_the_check_tells_harmless_changes_from_breaking_ones(change):
    statements = statements_of((HARMLESS | BREAKING)[change])
    unused = {"sessions.long_unused": "0010", "sessions.just_unused": "0011"}
    assert statements
    assert bool(breaking(statements, "0010", unused)) == (change in BREAKING), statements


def test_a_table_that_sqlite_copies_to_alter_it_keeps_the_rows_that_refer_to_it(world, monkeypatch):
    def upgrade(config, _):
        with Operations.context(MigrationContext.configure(config.attributes["connection"])):
            set_default("sessions", "title")

    def rows():
        return {table: world.sql(f"SELECT COUNT(*) FROM {table}") for table in tables.Table.metadata.tables}

    world.turn(session := world.session(), "Hello")
    before = rows()
    monkeypatch.setattr("alembic.command.upgrade", upgrade)
    monkeypatch.setattr(schema, "HEAD", "9999")
    world.restart()
    assert rows() == before
    assert world.turn(session, "Again")["cache"]["prefix"] == "extended"
    assert world.sql("SELECT * FROM pragma_foreign_keys") == [(1,)]


def test_no_statement_takes_whatever_columns_a_table_has():
    """PostgreSQL refuses a prepared statement whose result has gained a column."""
    unnamed = re.compile(r"(?:SELECT|RETURNING)\s+\*|\w\.\*(?:,|\s+FROM)|INSERT INTO \S+\s+(?:VALUES|SELECT)")
    assert unnamed.search((STORE / "migrations/versions/0009_recorded_facts.py").read_text())
    files = [file for file in STORE.rglob("*.py") if "migrations" not in file.parts]
    assert [file.name for file in files if unnamed.search(file.read_text())] == []


def add_a_field(world, table, key, column, within=lambda value: [value]):
    """Give each JSON object in the column a field of the next release's."""
    changed = 0
    for name, stored in world.sql(f"SELECT {key}, {column} FROM {table} WHERE {column} IS NOT NULL"):
        if stored[:1] in ("{", b"{"):
            value = json.loads(stored)
            for each in within(value):
                each["next_release"] = {"on": True}
            text = json.dumps(value)
            new = text.encode() if isinstance(stored, bytes) else text
            changed += world.sql(
                f"UPDATE {table} SET {column} = :new WHERE {key} = :name", new=new, name=name
            )
    assert changed, f"{table}.{column}"


@pytest.mark.store
def test_conversations_go_on_through_the_next_releases_schema_and_a_restart_on_it(world, caplog):
    world.settings["database_connections"] = 1
    relay_profile(world)
    session, client, agent = world.session(), Client(world), Agent(world, "messages")

    def talk(text):
        client.say(text)
        agent.say(text)
        return world.turn(session, text)["cache"]

    for number in range(7):  # psycopg prepares a statement on its sixth run
        talk(f"Before, {number}.")
    for table in tables.Table.metadata.tables:
        world.sql(f"ALTER TABLE {table} ADD COLUMN next_release BIGINT DEFAULT 1 NOT NULL")
    world.sql("UPDATE alembic_version SET version_num = '9999'")
    for place in (("versions", "id", "content"), ("sources", "digest", "files")):
        add_a_field(world, *place, lambda value: [value, value["config"], value["config"]["provider"]])
    add_a_field(world, "sessions", "id", "state")
    add_a_field(world, "turns", "id", "outcome")
    add_a_field(world, "messages", "digest", "said")
    add_a_field(world, "blocks", "id", "data")
    world.sql("UPDATE calls SET detail = COALESCE(detail, '{}'), mode = COALESCE(mode, '{}')")
    add_a_field(world, "calls", "id", "detail")
    add_a_field(world, "calls", "id", "mode")
    assert talk("Meanwhile.")["prefix"] == "extended"

    world.restart()
    cache = talk("After a rollback.")
    assert (cache["prefix"], cache["rebuilt"]) == ("extended", False)
    assert "ignores them: provider.next_release, next_release" in caplog.text
    for path in ("usage", f"sessions/{session}/turns", f"sessions/{session}/export", "profiles"):
        ok(world.http.get(path))
    assert world.sql("SELECT version_num FROM alembic_version") == [("9999",)]
    assert world.sql("SELECT cause FROM calls WHERE cause IS NOT NULL") == []


@pytest.mark.store
def test_a_job_of_a_kind_that_only_the_next_release_knows_is_left_to_it(world):
    world.sql(
        "INSERT INTO jobs (session_id, kind, id, due_at, payload) VALUES (:id, 'later', 'job_1', 0, '{}')",
        id=world.session(),
    )
    world.settle()
    assert world.sql("SELECT kind, attempts, runner FROM jobs") == [("later", 0, None)]


@pytest.mark.store
def test_a_migration_that_waits_for_a_table_lets_turns_pass(world, database_url, monkeypatch, caplog):
    if database_url.startswith("sqlite"):
        pytest.skip("needs --database postgresql")

    def upgrade(config, _):
        connection = config.attributes["connection"]
        connection.exec_driver_sql("ALTER TABLE turns ADD COLUMN mood TEXT")
        connection.exec_driver_sql("ALTER TABLE sessions ADD COLUMN mood TEXT")
        assert connection.exec_driver_sql("SHOW statement_timeout").scalar() == "0"

    session = world.session()
    monkeypatch.setattr("alembic.command.upgrade", upgrade)
    monkeypatch.setattr(schema, "HEAD", "9999")
    engine = engines.open_engine(database_url, connections=1, lease_seconds=30, timeout=10)
    with ThreadPoolExecutor() as pool, psycopg.connect(database_url) as report:
        report.execute("SELECT count(*) FROM sessions")
        migration = pool.submit(schema.migrate, engine)
        until(lambda: report.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        world.turn(session, "Hello")
        assert not migration.done()
        until(lambda: "the migration gave way" in caplog.text)
    assert migration.result() == "9999"
    engine.dispose()
    assert world.sql("SELECT mood FROM turns") == [(None,)]
