"""Erasure and retention leave what other sessions use, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from app.store import tables
from tests.support.world import ok

pytestmark = pytest.mark.store

SHARED = ("entries", "messages", "nodes", "shares")


def kept(world, text):
    """Whether any table has the text, or on SQLite any file."""
    if world.services.database.sqlite:
        return any(text.encode() in file.read_bytes() for file in world.home.glob("*.db*"))
    return any(text in repr(world.sql(f"SELECT * FROM {name}")) for name in tables.Table.metadata.tables)


def fork(world, session, **body):
    return ok(world.http.post(f"/sessions/{session}/fork", json=body), 201)["id"]


@pytest.mark.parametrize("by", ["request", "retention"])
def test_a_fork_keeps_what_it_shares_with_an_erased_session_until_it_goes_too(world, by):
    def erase(session):
        if by == "request":
            ok(world.http.delete(f"/sessions/{session}"), 204)
        else:
            assert world.run(world.services.eraser.erase_idle(50)) == 1

    parent = world.session()
    first = world.turn(parent, "ZEBRA " * 100)["id"]
    world.turn(parent, "OKAPI " * 100)
    world.clock.advance(100)
    child = fork(world, parent, turn_id=first)
    shown = world.messages(child)

    erase(parent)
    assert (kept(world, "ZEBRA"), kept(world, "OKAPI")) == (True, False)
    world.restart()
    assert world.messages(child) == shown
    assert world.turn(child, "Go on.")["cache"]["prefix"] == "extended"
    assert b"ZEBRA" in world.last.body

    world.clock.advance(100)
    erase(child)
    assert not kept(world, "ZEBRA")
    assert [world.sql(f"SELECT * FROM {table}") for table in SHARED] == [[]] * 4


def test_an_erasure_that_races_with_forks_and_imports_on_another_replica_takes_nothing_of_theirs(world):
    other = world.replica()
    with ThreadPoolExecutor(4) as pool:
        for number in range(8):
            text, erased = f"Round {number}. " * 100, world.session()
            reply = world.turn(erased, text)["text"]
            history = [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
            earlier = fork(world, erased)
            racing = [
                pool.submit(other.http.post, f"/sessions/{erased}/fork"),
                pool.submit(other.http.post, "/sessions/import", json=history),
                pool.submit(world.http.delete, f"/sessions/{erased}"),
                pool.submit(other.http.delete, f"/sessions/{earlier}"),
            ]
            responses = [future.result() for future in racing]
            assert [response.status_code for response in responses[1:]] == [201, 204, 204]
            assert responses[0].status_code in (201, 404)
            for session in [response.json()["id"] for response in responses if response.status_code == 201]:
                assert world.messages(session)[0]["text"] == text
                world.turn(session, "Go on.")
                assert text.strip().encode() in world.last.body
                ok(world.http.delete(f"/sessions/{session}"), 204)
            assert [world.sql(f"SELECT * FROM {table}") for table in SHARED] == [[]] * 4
