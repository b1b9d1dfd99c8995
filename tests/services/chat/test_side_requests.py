"""Chat apps ask for a title, tags or follow-up questions beside a chat. No wording tells those apart."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from app.simulator import Call, Reply
from tests.support.chat_client import SYSTEM, Client, breaks, result, sent, system, tool, user
from tests.support.parity import divergence
from tests.support.world import until

TASK = "SIDE: Wie soll dieses Gespräch heißen?"
SHAPES = {
    "the history": lambda chat: chat.copy().send(user(TASK)),
    "its end": lambda chat: chat.copy(history=chat.history[-2:]).send(user(TASK)),
    "its end, reworded": lambda chat: chat.copy(history=[user("…"), chat.history[-1]]).send(user(TASK)),
    "another prompt": lambda chat: chat.copy(system="You write titles.").send(user(TASK)),
    "quoted": lambda chat: chat.copy(0, system="You write titles.").say(f"{TASK} {json.dumps(chat.history)}"),
    "quoted with no prompt": lambda chat: chat.copy(0, system=None).say(f"{TASK} {json.dumps(chat.history)}"),
}


def asked(world, session):
    return [message["text"] for message in world.messages(session)][::2]


def before(world, side, real):
    side()
    real()


def after(world, side, real):
    real()
    side()


def meanwhile(world, side, real):
    gate, count = threading.Event(), len(world.sim.requests)
    world.sim.script(Reply("A title", gate=gate))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(side)
        until(lambda: len(world.sim.requests) > count)
        try:
            real()
        finally:
            gate.set()
    running.result()


@pytest.mark.parametrize(
    ("name", "window", "when", "broken"),
    [
        (None, None, before, 3),
        (None, None, meanwhile, 3),
        ("by id", None, before, 2),
        ("by id", 2, meanwhile, 1),
        ("chat-17", None, meanwhile, 2),
        ("chat-17", 2, before, 1),
        ("chat-17", 2, after, 0),
    ],
)
def test_a_chat_goes_on_whole_and_warm_whatever_is_asked_beside_it(world, name, window, when, broken):
    numbers = itertools.count()
    world.sim.responder = lambda request: Reply(f"Reply {next(numbers)}")
    world.expect_break("side requests with another prompt or history", times=broken)
    chat = Client(world, name=None if name == "by id" else name).say("one")
    chat.name = chat.session if name == "by id" else name
    real, said = [world.last], ["one"]

    def go_on():
        counted, shown = breaks(world), chat.copy(history=chat.history[-(window or 0) :])
        said.append(f"question {len(said)}")
        shown.say(said[-1])
        chat.history, chat.session = chat.history + shown.history[-2:], shown.session

        assert "SIDE" not in sent(world)
        assert divergence(real[-1], world.last) is None
        assert world.last.cached_tokens >= real[-1].input_tokens - 50
        assert (asked(world, chat.session), breaks(world)) == (said, counted)
        real.append(world.last)

    go_on()
    for shape in SHAPES.values():
        when(world, partial(shape, chat.copy()), go_on)
    go_on()


@pytest.mark.store
def test_a_trimmed_chat_is_found_behind_several_side_requests_with_its_own_reply(world):
    world.sim.responder = lambda request: Reply("OK")
    chat = Client(world, name="chat-17").say("oldest", "two", "three")
    for kept in (2, 6, 3):
        chat.copy(history=chat.history[-kept:]).say(TASK)
    chat.copy(history=chat.history[-4:]).say("four")

    assert ("oldest" in sent(world), "SIDE" in sent(world), breaks(world)) == (True, False, 0)


@pytest.mark.parametrize("task", [(), (system(TASK),)], ids=["in the prompt", "after the history"])
def test_a_trimmed_chat_is_found_behind_a_side_request_with_no_question(world, task):
    world.expect_break("the side request's prompt")
    chat = Client(world, name="chat-17").say("oldest", "two")
    del chat.history[0]
    chat.copy(system=TASK).send(*task)
    chat.copy(history=chat.history[-2:]).say("three")

    assert ("oldest" in sent(world), "SIDE" in sent(world), breaks(world)) == (True, False, 1)


def test_a_user_who_asks_for_a_title_gets_it_from_the_whole_chat_and_keeps_it(world):
    questions = ["Write an essay", "two", "three", "Give the above essay a title", "Thanks"]
    chat = Client(world, name="chat-17")
    first = chat.say(questions[0]).session
    for text in questions[1:]:
        del chat.history[:-2]
        assert chat.say(text).session == first
        assert "Write an essay" in sent(world)
    assert asked(world, first) == questions


def test_a_side_request_that_comes_first_does_not_stay(world):
    chat = Client(world, system=None, name="chat-17")
    chat.copy().say(TASK)
    assert asked(world, chat.say("tea", "more").session) == ["tea", "more"]


def test_a_client_that_sends_only_what_is_new_may_send_its_history_for_a_title(world):
    chat, history = Client(world, name=world.session()), []
    for text in ("one", "two"):
        history += chat.copy().say(text).history
    chat.copy(history=history).say(TASK)

    assert asked(world, chat.copy().say("three").session) == ["one", "two", "three"]


def test_results_sent_alone_find_their_calls_after_a_side_request(world):
    chat = Client(world, SYSTEM, name="chat-17", tools=[tool("weather")]).say("one")
    world.sim.script(Reply(calls=[Call("weather")]))
    call, session = chat.send(user("Weather?"))["tool_calls"][0], chat.session
    chat.copy(2).say(TASK)
    chat.history = []
    chat.send(result(call, "Rain"))

    assert (chat.session, "SIDE" in sent(world)) == (session, False)
