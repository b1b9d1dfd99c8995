import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from app.errors import StartupError
from app.settings import Settings
from app.store import schema, tables
from app.store.database import Database
from tests.support.migrations import UNUSED
from tests.support.process import ROOT

pytestmark = pytest.mark.store

# Processes, because Alembic keeps a migration's state in module globals.
MIGRATE_WHEN_TOLD = """
import sys, alembic.command
from app.store import engines, schema
engine = engines.open_engine(sys.argv[1], connections=1, lease_seconds=30)
print("ready", flush=True)
sys.stdin.read()
schema.migrate(engine)
"""


@pytest.fixture
def new_url(request, tmp_path):
    """Makes the address of a database that has no tables."""
    if request.config.getoption("--database") == "postgresql":
        return lambda name: request.getfixturevalue("postgres").new_database()
    return lambda name: f"sqlite:///{tmp_path / name}"


def layout(connection):
    """What Alembic's own comparison leaves out: primary keys, partial indexes and table options."""
    found = inspect(connection)
    return {
        table: (
            found.get_pk_constraint(table)["constrained_columns"],
            found.get_table_options(table) if connection.dialect.name == "sqlite" else None,
            {
                index["name"]: {name: str(value) for name, value in index.get("dialect_options", {}).items()}
                for index in found.get_indexes(table)
            },
        )
        for table in tables.Table.metadata.tables
    }


def is_in_use(name, kind, parents):
    return (f"{parents['table_name']}.{name}" if kind == "column" else name) not in UNUSED


def test_head_names_the_newest_migration():
    assert ScriptDirectory(str(Path(schema.__file__).with_name("migrations"))).get_heads() == [schema.HEAD]


def test_the_migrations_build_the_tables_as_they_are_declared(new_url):
    migrated, declared = (Database(Settings(database_url=new_url(name))) for name in ("migrated", "declared"))
    with closing(migrated), closing(declared):
        migrated.open()
        tables.Table.metadata.create_all(declared.engine)
        with migrated.engine.connect() as one, declared.engine.connect() as other:
            options = {"compare_server_default": True, "include_name": is_in_use}
            context = MigrationContext.configure(one, opts=options)
            assert compare_metadata(context, tables.Table.metadata) == []
            assert layout(one) == layout(other)


def test_replicas_that_start_together_on_an_empty_database_all_succeed(new_url):
    url, pipes = new_url("raced"), dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", MIGRATE_WHEN_TOLD, url]
    racers = [subprocess.Popen(command, cwd=ROOT, text=True, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    for racer in racers:
        with racer:
            assert (racer.stderr.read(), racer.wait()) == ("", 0)
    with closing(Database(Settings(database_url=url))) as database, database.engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").all() == [(schema.HEAD,)]


def test_a_database_that_needs_a_later_release_is_refused_and_left_alone(world):
    assert world.sql("SELECT value FROM counters WHERE name = 'oldest_schema'") == [(int(schema.OLDEST),)]
    world.sql("UPDATE alembic_version SET version_num = '9999'")
    world.sql("UPDATE counters SET value = 998 WHERE name = 'oldest_schema'")
    newer = f"schema 9999, which is newer than this program's {schema.HEAD} and needs a release with schema"
    with pytest.raises(StartupError, match=f"{newer} 0998 or later"):
        world.replica()
    world.sql("DELETE FROM counters")
    with pytest.raises(StartupError, match=f"{newer} 9999 or later"):
        world.replica()
    assert world.sql("SELECT version_num FROM alembic_version") == [("9999",)]
