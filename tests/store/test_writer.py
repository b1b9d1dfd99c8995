"""Erasure on SQLite reaches the files, and holds nobody up."""

import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import event

from tests.routers.http.test_tokens import signed_in
from tests.support.world import ok, until


def in_files(world, marker):
    return any(marker in file.read_bytes() for file in world.home.glob("*.db*"))


@contextmanager
def long_read(world):
    with closing(sqlite3.connect(world.home / "warmprefix.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM messages").fetchall()
        yield reader


@pytest.fixture(autouse=True)
def _only_sqlite(database_url):
    if not database_url.startswith("sqlite"):
        pytest.skip("is about SQLite's files")


@pytest.mark.parametrize("restart", [False, True])
def test_an_erasure_beside_a_long_read_waits_for_nobody_and_ends_with_the_read(world, monkeypatch, restart):
    monkeypatch.setattr("app.store.engines._BUSY_SECONDS", 600)  # so a wait for the reader would be a 503
    session, other = world.session(), world.session()
    world.turn(session, "ZEBRA")
    with long_read(world) as reader:
        ok(world.http.delete(f"/sessions/{session}"), 204)
        world.turn(other, "Hello")
        if restart:
            world.restart()
        assert "ZEBRA" in repr(reader.execute("SELECT * FROM messages").fetchall())
        reader.rollback()  # it stays open, or its closing would empty the log
        until(lambda: not in_files(world, b"ZEBRA"))


def test_checkpoints_run_on_the_thread_that_commits(world):
    """Older versions of SQLite can lose a commit that races with another connection's checkpoint."""
    session, threads = world.session(), set()

    def note(sql):
        if "wal_checkpoint" in sql:
            threads.add(threading.current_thread().name)

    database = world.services.database
    event.listen(database.engine, "checkout", lambda connection, *_: connection.set_trace_callback(note))
    world.run(database.write(lambda tx: tx._connection.set_trace_callback(note)))
    ok(world.http.delete(f"/sessions/{session}"), 204)
    assert threads == {"sqlite-writer"}


def test_a_users_erasure_reaches_the_files_without_stopping_the_writer_each_time(world, monkeypatch):
    ann, statements = signed_in(world, "ann"), []
    first, *others = (world.session(user="ann", title=title) for title in ("ZEBRA", "Two", "Three"))

    monkeypatch.setattr("app.store.writer._SCRUB_EVERY_SECONDS", 0.01)
    ok(world.http.delete(f"/sessions/{first}", headers=ann), 204)
    until(lambda: not in_files(world, b"ZEBRA"))

    monkeypatch.setattr("app.store.writer._SCRUB_EVERY_SECONDS", 600)
    world.run(world.services.database.write(lambda tx: tx._connection.set_trace_callback(statements.append)))
    for session in others:
        ok(world.http.delete(f"/sessions/{session}", headers=ann), 204)
    assert "DELETE FROM sessions" in str(statements) and "wal_checkpoint" not in str(statements)
