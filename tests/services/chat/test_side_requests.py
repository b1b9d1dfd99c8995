import pytest

from tests.services.learning.steps import LEARNS, reviews
from tests.support.chat_client import Client, breaks, sent
from tests.support.parity import divergence


def asked(world, session):
    return [message["text"] for message in world.messages(session)][::2]


@pytest.mark.parametrize("name", [None, "chat-17"])
def test_a_title_asked_of_a_replayed_history_runs_warm_on_a_fork(world, name):
    chat = Client(world, name=name).say("one", "two")
    session, real = chat.session, world.last
    for task in ("Give this chat a title.", "Suggest 3 follow-up questions for the conversation.", "Tags?"):
        assert chat.copy().say(task).session != session
        assert divergence(real, world.last) is None

    assert chat.say("three").session == session
    assert (asked(world, session), breaks(world)) == (["one", "two", "three"], 0)


@pytest.mark.parametrize("system", ["You write titles.", None])
def test_a_side_request_under_its_own_prompt_rebuilds_nothing(world, system):
    chat = Client(world, name="chat-17").say("one", "two")
    session = chat.session
    chat.copy(system=system).say("Give this chat a title.")
    assert "Shop rule" not in sent(world)

    assert chat.say("three").session == session
    assert (asked(world, session), breaks(world)) == (["one", "two", "three"], 0)


def test_a_user_who_really_asks_for_a_title_keeps_the_conversation(world):
    chat = Client(world).say("one", "Give this chat a title.")
    assert chat.copy().say("Thanks").session == chat.session
    assert asked(world, chat.session) == ["one", "Give this chat a title.", "Thanks"]


@pytest.mark.parametrize("task", ["Write a title for this chat: tea", "Name the topic of: tea"])
def test_a_side_request_that_comes_first_does_not_stay(world, task):
    chat = Client(world, system=None, name="chat-17")
    chat.copy().say(task)
    assert asked(world, chat.say("tea", "more").session) == ["tea", "more"]


def test_a_side_request_neither_starts_a_review_nor_appears_in_one(world):
    world.profile(toml=LEARNS + "[review]\nevery_turns = 2\n")
    chat = Client(world, user="ana").say("one")
    for client, text in ((chat.copy(), "A TITLE for this chat?"), (chat, "two")):
        client.say(text)
        world.settle()
    assert [b"TITLE" in request.body for request in reviews(world.sim)] == [False]
