"""A turn's text is stored once, and the transcript shows it whatever becomes of the log that has it."""

import pytest

from app.simulator import Reply
from tests.support.world import ok

pytestmark = pytest.mark.store

QUESTION = 'Vær så god: "naïve" \\ paths,\n\ttabs, \x00, \x1a and 🦓. ' * 20 + "Well?"
ANSWER = "Ça va très bien, 日本語でも. " * 20 + "Done."


def shown(world, session):
    return [message["text"] for message in world.messages(session)]


def stored(world, table):
    return repr(world.sql(f"SELECT * FROM {table}"))


def talk(world):
    world.sim.script(Reply(ANSWER))
    session = world.session()
    world.turn(session, QUESTION)
    return session


def test_a_long_text_is_stored_only_in_the_log_and_read_back_exactly(world):
    session = talk(world)

    assert shown(world, session) == [QUESTION, ANSWER]
    assert "Well?" not in stored(world, "messages")
    assert "Done." not in stored(world, "messages")


def test_a_fork_keeps_the_texts_of_a_log_that_is_erased_and_takes_them_along_when_it_goes(world):
    parent = talk(world)
    for number in range(7):
        world.turn(parent, f"Question {number}. " * 300)
    ok(world.http.post(f"/sessions/{parent}/compact"))
    fork = ok(world.http.post(f"/sessions/{parent}/fork"), 201)["id"]

    ok(world.http.delete(f"/sessions/{parent}"), 204)
    assert "Well?" not in stored(world, "entries")
    assert shown(world, fork)[:2] == [QUESTION, ANSWER]

    ok(world.http.delete(f"/sessions/{fork}"), 204)
    assert stored(world, "messages") == stored(world, "entries") == "[]"
