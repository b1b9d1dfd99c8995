"""A database that says nothing costs a 503, never a hang, and the service recovers by itself."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest

from app.errors import StoreUnavailable
from tests.support.faults import hold_up, key, refused, said
from tests.support.link import Link
from tests.support.process import ServiceProcess
from tests.support.world import ok, until

pytestmark = pytest.mark.store


@pytest.fixture
def silent(request, database_url):
    """PostgreSQL is frozen. On SQLite, somebody else keeps the lock that writes need."""

    @contextmanager
    def locked():
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    return locked if database_url.startswith("sqlite") else request.getfixturevalue("postgres").paused


@pytest.fixture
def link(request, world, database_url):
    if database_url.startswith("sqlite"):
        pytest.skip("needs --database postgresql")
    port = request.getfixturevalue("postgres").port
    with closing(Link(world.loop, port)) as link:
        world.settings |= {"database_url": database_url.replace(f":{port}/", f":{link.port}/")}
        world.settings |= {"database_timeout": 1, "database_connections": 2}
        yield link
        world.stop()
    world.settings["database_url"] = database_url


@contextmanager
def short_deadline(world):
    """Shorten the database's deadline only for work that must miss it, so that none has to be quick."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world.services.database, "_timeout", 0.2)
        yield


def test_a_silent_database_gives_503s_and_what_was_refused_is_stored_once(world, silent):
    session = world.session()
    world.turn(session, "one")
    with silent(), short_deadline(world), ThreadPoolExecutor(16) as pool:
        turns = [pool.submit(world.post_turn, session, "two", key("k")) for _ in range(15)]
        assert refused(world.http.get("/readyz"), 503) == "store_unavailable"
        assert {refused(turn.result(), 503) for turn in turns} == {"store_unavailable"}
        assert world.http.get("/healthz").status_code == 200

    until(lambda: world.http.get("/readyz").is_success)
    until(lambda: world.post_turn(session, "two", key("k")).is_success)
    assert said(world, session) == ["one", "two"]


def test_a_read_that_never_ends_is_stopped_and_frees_its_thread(world):
    world.settings["database_connections"] = 1
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT COUNT(*) FROM n"
    with short_deadline(world), pytest.raises(StoreUnavailable):
        world.run(world.services.database.read(lambda tx: tx.value(endless)))
    assert ok(world.http.get("/sessions"))["data"] == []


def test_connections_that_lost_their_route_are_replaced(world, link):
    session = world.session()
    world.turn(session, "one")
    link.silence()
    assert refused(world.post_turn(session, "two", key("k")), 503) == "store_unavailable"
    until(lambda: world.post_turn(session, "two", key("k")).is_success)
    assert said(world, session) == ["one", "two"]


def test_a_connection_that_goes_silent_while_it_is_set_up_keeps_no_thread(world, link):
    session = world.session()
    link.silence_at = b"lock_timeout"
    link.silence()
    for _ in range(3):
        assert refused(world.http.get("/readyz"), 503) == "store_unavailable"
    link.silence_at = None
    until(lambda: world.post_turn(session, "one", key("k")).is_success)


@pytest.mark.parametrize("signals", [1, 2])
def test_the_process_stops_while_its_database_is_silent(world, silent, database_url, tmp_path, signals):
    if signals == 1 and database_url.startswith("sqlite"):
        pytest.skip("waits out the time to stop, so it runs with --database postgresql alone")
    settings = {"database_timeout": "10m", "drain_seconds": 600 * (signals - 1)}
    process = ServiceProcess(world.home, tmp_path / "log", database_url=database_url, **settings)
    process.environ |= world.environ
    with process, httpx.Client(base_url=process.url, trust_env=False) as process.http:
        _, gate = hold_up(world, ok(process.http.post("/sessions", json={}), 201)["id"], on=process)
        with silent():
            gate.set()
            process.terminate()
            until(lambda: any("stopping" in record["message"] for record in process.records))
            if signals == 2:
                process.terminate()
            assert process.wait(30) == 2 - signals
    assert [record for record in process.records if record["level"] in (None, "ERROR")] == []
