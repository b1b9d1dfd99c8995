"""Behind PgBouncer in transaction mode, the service works as it does on a connection of its own."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from app.errors import StartupError, StoreUnavailable
from app.settings import Settings
from app.simulator import Reply
from app.store.backup import backup
from app.store.database import Database
from tests.support.chat_client import Client
from tests.support.faults import said
from tests.support.postgres import PgBouncer
from tests.support.world import until

pytestmark = pytest.mark.store

LIMITS = """SELECT current_setting('idle_in_transaction_session_timeout') AS idle,
    current_setting('lock_timeout') AS lock, current_setting('statement_timeout') AS statement"""


def test_replicas_migrate_and_serve_on_shared_connections_and_leave_nothing_on_them(world, server, pooled):
    url = pooled.url(server.new_database())
    replicas = [world.replica(database_url=url) for _ in range(2)]

    def converse(number):
        session, client = replicas[0].session(), Client(replicas[number % 2])
        for turn in range(6):
            replicas[turn % 2].turn(session, str(turn))
            client.say(f"{number}, {turn}")
        return said(replicas[0], session)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(converse, range(4))) == [list("012345")] * 4
    for replica in replicas:
        assert replica.metric("store_errors_total") == 0
        replica.stop()
    with psycopg.connect(url) as one, psycopg.connect(url) as other:
        for stranger in (one, other):  # each keeps its connection, since it does not commit
            assert stranger.execute(LIMITS).fetchone() == ("0", "0", "0")
            assert stranger.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
            assert stranger.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'").fetchall() == []


def test_no_read_keeps_the_pools_only_connection(world, server, database_url):
    with PgBouncer(server, 1) as pooler:
        databases = [Database(Settings(database_url=pooler.url(database_url))) for _ in range(2)]
        for database in databases * 3:
            assert world.run(database.read(lambda tx: tx.value("SELECT 1"))) == 1
        for database in databases:
            database.close()


def test_every_read_and_write_has_the_time_limits(world, either):
    database, limits = world.services.database, {"idle": "30s", "lock": "1min", "statement": "10s"}
    for run in (database.read, database.write) * 2:
        assert world.run(run(lambda tx: [tx.one(LIMITS), tx.one(LIMITS)])) == [limits] * 2


@pytest.mark.parametrize("action", ["read", "write"])
def test_the_server_ends_a_statement_whose_connection_was_cut(world, either, database_url, action):
    run = getattr(world.replica(database_timeout=1).services.database, action)
    with pytest.raises(StoreUnavailable):
        world.run(run(lambda tx: tx.value("SELECT pg_sleep(3600)")))
    with psycopg.connect(database_url, autocommit=True) as watcher:
        sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        until(lambda: not watcher.execute(sleeping).fetchall())


def test_a_replica_that_freezes_in_a_transaction_loses_its_row_locks(world, either):
    session, thawed, locked = world.session(), threading.Event(), threading.Event()
    frozen = world.replica(lease_seconds=1, database_timeout=600)

    def freeze(tx):
        if not locked.is_set():
            tx.run("UPDATE sessions SET title = 'Frozen'").count()
            locked.set()
            thawed.wait()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(frozen.run, frozen.services.database.write(freeze))
        try:
            until(locked.is_set)
            world.turn(session, "Hello")
        finally:
            thawed.set()
    assert isinstance(writing.exception(), StoreUnavailable)
    assert world.sql("SELECT id FROM sessions WHERE title = 'Frozen'") == []


def test_a_backup_through_the_pooler_is_refused(world, pooled, tmp_path):
    with pytest.raises(StartupError, match="set it to the address of PostgreSQL itself"):
        backup(Settings(**world.settings), tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


@pytest.fixture
def latin(server, database_url):
    """The URL of an empty database in LATIN1."""
    url = f"{database_url}_latin"
    with psycopg.connect(database_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {url.rpartition('/')[2]} TEMPLATE template0 ENCODING 'LATIN1'")
    yield url
    server.drop_database(url)


@pytest.mark.parametrize("through_pooler", [False, True])
def test_a_new_database_that_cannot_hold_every_character_is_refused(server, latin, through_pooler):
    with PgBouncer(server, 1) as pooler:
        database = Database(Settings(database_url=pooler.url(latin) if through_pooler else latin))
        with pytest.raises(StartupError, match="Create it with ENCODING 'UTF8'"):
            database.open()
        database.close()


def test_such_a_database_that_is_in_use_stays_readable(world, latin):
    with psycopg.connect(latin) as earlier:
        earlier.execute("CREATE TABLE alembic_version (version_num varchar(32) PRIMARY KEY)")
    replica = world.replica(database_url=latin)
    session = replica.session()
    world.sim.script(Reply("Café " * 50), Reply("Well — " * 50))
    replica.turn(session, "One")

    assert replica.post_turn(session, "Two").json()["status"] != "completed"
    assert [message["text"] for message in replica.messages(session)] == ["One", "Café " * 50]
    replica.stop()
