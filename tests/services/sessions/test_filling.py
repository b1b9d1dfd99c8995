"""A long history is stored in short transactions, and either whole or not at all."""

import asyncio

import pytest

from app.errors import StoreUnavailable
from app.services.sessions import filling
from tests.support.world import ok

pytestmark = pytest.mark.store

MESSAGES = [{"role": ("user", "assistant")[n % 2], "content": f"Message {n}"} for n in range(10)]


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(filling, "BATCH_ROWS", 3)


def between_writes(world, monkeypatch, act):
    """Call `act` with the number of log entries in the database, before each write that is not its own."""
    database, write, busy = world.services.database, world.services.database.write, []

    async def watched(work, **options):
        if not busy:
            busy.append(True)
            count = await database.read(lambda tx: tx.value("SELECT COUNT(*) FROM entries"))
            try:
                await asyncio.to_thread(act, count)
            finally:
                busy.clear()
        return await write(work, **options)

    monkeypatch.setattr(database, "write", watched)


def test_others_write_between_the_batches_and_the_history_arrives_whole(world, monkeypatch):
    seen = set()
    with monkeypatch.context() as patch:
        between_writes(world, patch, lambda count: seen.add(count) or world.session())
        session = ok(world.http.post("/sessions/import", json=MESSAGES), 201)["id"]
    world.clock.advance(3600)
    world.settle()
    world.turn(session, "Go on.")

    assert seen == {0, 3, 6, 9}
    assert [m["text"] for m in world.messages(session)][:10] == [m["content"] for m in MESSAGES]
    assert [world.last.body.count(m["content"].encode()) for m in MESSAGES] == [1] * 10


def test_an_export_of_several_batches_keeps_its_turns_in_order(world):
    session = world.session()
    for number in range(4):
        world.turn(session, f"Question {number}", metadata={"number": number})
    export, messages = ok(world.http.get(f"/sessions/{session}/export")), world.messages(session)
    ok(world.http.delete(f"/sessions/{session}"), 204)

    ok(world.http.post("/sessions/import", json=export), 201)
    assert world.messages(session) == messages
    assert world.turn(session, "Go on.", metadata={"number": 4})["cache"]["prefix"] == "extended"
    turns = ok(world.http.get(f"/sessions/{session}/turns"))["data"]
    assert [turn["metadata"]["number"] for turn in turns] == [0, 1, 2, 3, 4]


def test_a_half_stored_session_takes_no_turn_and_is_erased(world, monkeypatch):
    def lose_the_database(count):
        if count == 6:
            raise StoreUnavailable

    with monkeypatch.context() as patch:
        between_writes(world, patch, lose_the_database)
        ok(world.http.post("/sessions/import", json=MESSAGES), 503)
    [half] = ok(world.http.get("/sessions"))["data"]
    ok(world.post_turn(half["id"], "Hello"), 503)

    world.clock.advance(61)
    world.settle()

    assert world.sim.requests == []
    for table in ("sessions", "entries", "messages"):
        assert world.sql(f"SELECT * FROM {table}") == []


def test_an_import_whose_session_is_erased_meanwhile_leaves_nothing(world, monkeypatch):
    def erase(count):
        if count == 3:
            [half] = ok(world.http.get("/sessions"))["data"]
            ok(world.http.delete(f"/sessions/{half['id']}"), 204)

    with monkeypatch.context() as patch:
        between_writes(world, patch, erase)
        ok(world.http.post("/sessions/import", json=MESSAGES), 404)

    assert world.sql("SELECT * FROM entries") == world.sql("SELECT * FROM messages") == []
