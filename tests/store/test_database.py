import logging
import threading
from contextlib import contextmanager

import psycopg
import pytest

from app.errors import StoreUnavailable
from app.simulator import Call, Reply
from tests.support.faults import begin, finished, hold_up, key, refused, said
from tests.support.world import events, ok, until

pytestmark = pytest.mark.store


@pytest.fixture
def server(request):
    if request.config.getoption("--database") != "postgresql":
        pytest.skip("needs --database postgresql")
    return request.getfixturevalue("postgres")


@contextmanager
def without_table(world, name):
    world.sql(f"ALTER TABLE {name} RENAME TO gone")
    yield
    world.sql(f"ALTER TABLE gone RENAME TO {name}")


def lose_the_answer_to_a_commit(world, monkeypatch, *, then_fail=0):
    """The commit that follows the provider's next reply goes through, but looks as if it had failed."""
    database, calls, failures = world.services.database, len(world.sim.requests), []
    write = database.write

    async def unreliable(work, urgent=False):
        if urgent or len(world.sim.requests) == calls or len(failures) > then_fail:
            return await write(work, urgent=urgent)
        if not failures:
            await write(work)
        failures.append(work)
        raise StoreUnavailable

    monkeypatch.setattr(database, "write", unreliable)


@pytest.mark.parametrize("action", ["read", "write"])
def test_a_failed_read_or_write_is_a_warning_a_count_and_a_503(world, caplog, action):
    session = world.session()
    world.turn(session, "one")
    if action == "read":
        world.restart()
    with without_table(world, "entries"):
        response = world.post_turn(session, "a secret", key("k"))

    assert (refused(response, 503), response.headers["retry-after"]) == ("store_unavailable", "1")
    [warning] = [record for record in caplog.records if f"database {action} failed" in record.message]
    assert warning.levelno == logging.WARNING and session in warning.message and "entries" in warning.message
    assert "a secret" not in caplog.text
    assert world.metric("store_errors_total") == 1
    assert len(world.sim.requests) == (1 if action == "read" else 2)
    assert world.turn(session, "a secret", headers=key("k"), on_busy="reject")["cache"]["cause"] is None
    assert said(world, session) == ["one", "a secret"]


def test_a_session_whose_lease_could_not_be_released_is_free_once_the_database_is_back(world):
    world.settings["lease_seconds"] = 3600
    session = world.session()
    address, gate = hold_up(world, session, headers=key("k"))
    with without_table(world, "turns"):
        gate.set()
        until(lambda: world.metric("turns_running") == 0)
    until(lambda: ok(world.http.get(address))["status"] == "failed")
    world.turn(session, "first", headers=key("k"), on_busy="reject")
    assert said(world, session) == ["first"]


def test_a_commit_that_went_through_unheard_is_reported_as_done(world, monkeypatch):
    session = world.session()
    lose_the_answer_to_a_commit(world, monkeypatch)
    assert world.turn(session, "one")["status"] == "completed"
    assert world.turn(session, "two")["cache"]["prefix"] == "extended"


def test_a_retry_learns_of_a_commit_that_went_through_just_before_an_outage(world, monkeypatch):
    session = world.session()
    world.turn(session, "one")
    lose_the_answer_to_a_commit(world, monkeypatch, then_fail=1)
    *_, (_, _, told) = events(world.post_turn(session, "two", key("k"), stream=True).text)
    assert told["error"]["code"] == "store_unavailable"
    assert world.turn(session, "two", headers=key("k"), stream=True)["id"] == told["id"]
    assert (said(world, session), len(world.sim.requests)) == (["one", "two"], 2)


def test_a_tool_round_that_was_committed_unheard_is_not_written_over(world, monkeypatch):
    session = world.session()
    world.turn(session, "one")
    world.sim.script(Reply(calls=[Call("absent")]))
    lose_the_answer_to_a_commit(world, monkeypatch)
    world.expect_break("the turn switches the model")
    assert world.post_turn(session, "two", model="claude-haiku-5-5").status_code == 503
    assert world.turn(session, "three")["cache"]["cause"] is None
    assert said(world, session) == ["one", "two", "three"]


@pytest.mark.parametrize("crash", [False, True])
def test_a_running_turn_outlives_a_restart_of_the_database(world, server, crash):
    session, other = world.session(), world.replica()
    address, gate = hold_up(world, session)
    with other.http.stream("GET", f"{address}/events") as followed:
        server.stop(crash=crash)
        try:
            assert world.http.get("/healthz").status_code == 200
            assert refused(world.http.get("/readyz"), 503) == "store_unavailable"
        finally:
            server.start()
        gate.set()
        *_, (_, _, turn) = events(followed.iter_lines())
    assert turn["status"] == "completed"
    assert other.turn(session, "second")["cache"]["prefix"] == "extended"


def test_locks_that_a_frozen_replica_holds_do_not_stop_the_heartbeat(world, server, database_url):
    world.settings["database_connections"] = 1
    locked, healthy = world.session(), world.session()
    hold_up(world, locked)
    address, gate = hold_up(world, healthy)
    with psycopg.connect(database_url) as frozen, psycopg.connect(database_url, autocommit=True) as watcher:
        frozen.execute("UPDATE sessions SET unread = 0 WHERE id = %s", [locked])
        frozen.execute("UPDATE holds SET cancelled = 0 WHERE session_id = %s", [locked])
        blocked = threading.Thread(target=begin, args=(world, locked, "waits for the lock"))
        blocked.start()
        until(lambda: watcher.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        watcher.execute("UPDATE holds SET expires_at = expires_at - 10 WHERE session_id = %s", [healthy])
        renewed = "SELECT 1 FROM holds WHERE session_id = %s AND expires_at > date_part('epoch', now()) + 25"
        until(lambda: watcher.execute(renewed, [healthy]).fetchall())
    blocked.join()
    gate.set()
    assert finished(world, address)["status"] == "completed"
