"""A server's tool that ran is not run again by a regeneration, a retry or an edit."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Call, Fault, Reply
from tests.services.plugins.test_plugins import plugin  # noqa: F401
from tests.support.chat_client import Client, breaks, sent, sessions, user
from tests.support.parity import divergence
from tests.support.world import ok, until

REFUND = Reply("One moment.", calls=[Call("refund", '{"order": 4711}')])
TOOL = {"name": "refund", "description": "Pays.", "parameters": {"type": "object"}}
ASK = "Refund my order"


@pytest.fixture
def paid(world, plugin):  # noqa: F811
    """The refunds that were paid. The model asks for one unless it can see a receipt."""
    paid = []

    def call_tool(arguments):
        paid.append(arguments["order"])
        return f"RECEIPT-{len(paid)}"

    def respond(request):
        body = request.body.decode()
        return REFUND if ASK in body and "RECEIPT" not in body else Reply(f"Answer {len(world.sim.requests)}")

    plugin("shop", list_tools=lambda: [TOOL], call_tool=call_tool)
    world.profile(toml='toolsets = ["shop"]')
    world.sim.responder = respond
    return paid


def started(world, name, turns, **body):
    chat = Client(world, name=world.session() if name == "by id" else name, **body)
    return chat.say(*("one", "two")[:turns])


@pytest.mark.store
@pytest.mark.parametrize(("name", "turns"), [(None, 1), ("by id", 1), ("chat-17", 1), ("chat-17", 0)])
def test_a_regeneration_makes_only_the_final_answer_anew(world, paid, name, turns):
    chat = started(world, name, turns)
    chat.copy().say(ASK)
    first = world.last
    for _ in range(2):
        again = chat.copy().say(ASK)
        assert world.last.body == first.body
        assert again.history[-1]["content"] == f"Answer {len(world.sim.requests)}"

    assert again.copy().say("Thanks").session == again.session
    assert (paid, divergence(first, world.last), breaks(world)) == ([4711], None, 0)
    assert "RECEIPT-1" in [message["text"] for message in world.messages(again.session)]
    ok(world.http.delete(f"/sessions/{again.session}"), 204)
    assert sessions(world) == []


def test_a_trimmed_chat_goes_on_whole_after_a_regeneration(world, paid):
    chat = started(world, "chat-17", 2)
    del chat.history[:2]
    chat.copy().say(ASK)
    first = world.last
    chat.say(ASK)
    del chat.history[:2]
    chat.say("Thanks")
    assert (paid, divergence(first, world.last)) == ([4711], None)


@pytest.mark.parametrize(("name", "turns", "stream"), [(None, 0, False), (None, 1, True), ("a", 0, False)])
def test_a_retry_after_an_error_goes_on_from_the_tool_s_result(world, paid, name, turns, stream):
    chat = started(world, name, turns)
    world.sim.script(REFUND, Fault(401), Fault(401))
    for _ in range(2):
        assert "provider_misconfigured" in chat.post(user(ASK), stream=stream).text
    chat.say(ASK)

    assert (paid, sent(world).count(ASK), sent(world).count("RECEIPT-1")) == ([4711], 1, 1)
    assert len(sessions(world)) == 2


@pytest.mark.parametrize(("turns", "body"), [(1, {}), (0, {"user": "ann"})])
def test_a_retry_after_a_hang_up_waits_for_the_turn_that_still_runs(world, paid, monkeypatch, turns, body):
    chat, gate = started(world, None, turns, **body), threading.Event()
    follow = world.services.turns.follow
    monkeypatch.setattr(world.services.turns, "follow", lambda *given: (gate.set(), follow(*given))[1])
    world.sim.script(Reply(calls=REFUND.calls, gate=gate))
    with ThreadPoolExecutor() as pool:
        pool.submit(chat.copy().say, ASK)
        until(lambda: world.sim.requests and ASK in sent(world) and len(world.sql("SELECT 1 FROM attempts")))
        try:
            chat.say(ASK)
        finally:
            gate.set()
    assert (paid, sent(world).count("RECEIPT-1")) == ([4711], 1)


@pytest.mark.parametrize(("name", "turns"), [(None, 1), ("by id", 1), ("chat-17", 0)])
def test_the_model_is_told_what_ran_for_a_question_that_is_edited(world, paid, name, turns):
    chat = started(world, name, turns)
    chat.copy().say(ASK, "Thanks")
    chat.say(f"{ASK}, please")

    assert paid == [4711]
    assert all(fact in world.last.last_text for fact in ("refund", "4711", "RECEIPT-1"))
    assert "Thanks" not in sent(world)


def test_the_model_is_told_what_ran_in_the_later_turns_that_a_regeneration_drops(world, paid):
    chat = started(world, None, 1)
    chat.copy().say("two", ASK)
    chat.say("two")
    assert "RECEIPT-1" in world.last.last_text


def test_the_model_is_told_of_the_tool_rounds_that_an_edit_in_place_drops(world, paid):
    world.expect_break("the edit")
    chat = started(world, "chat-17", 1).say(ASK)
    chat.history[0] = user("uno")
    chat.say("Thanks")
    assert (paid, sent(world).count("RECEIPT-1")) == ([4711], 1)


def test_an_equal_first_message_from_nobody_in_particular_is_another_chat(world, paid):
    chats = [Client(world).say(ASK) for _ in range(2)]
    assert (paid, "RECEIPT-1" in sent(world)) == ([4711, 4711], False)
    ok(world.http.delete(f"/sessions/{chats[0].session}"), 204)
    assert sessions(world) == [chats[1].session]


def test_a_user_s_equal_first_message_comes_with_what_ran_for_it_just_now(world, paid):
    for seconds in (0, 60, 3600):
        world.clock.advance(seconds)
        Client(world, user="ann").say(ASK)
        assert len(paid) == 1 + (seconds == 3600)


def test_a_message_that_opens_a_named_chat_again_a_day_later_is_asked_anew(world, paid):
    Client(world, name="daily").say(ASK)
    world.clock.advance(86_400)
    Client(world, name="daily").say(ASK)
    assert (len(world.last.messages), '"minutes_ago":1440' in world.last.last_text) == (1, True)


def test_a_call_that_a_stop_cut_short_is_not_made_again(world, plugin):  # noqa: F811
    calls = []

    async def call_tool():
        calls.append("refund")
        await asyncio.Event().wait()

    plugin("shop", list_tools=lambda: [TOOL], call_tool=call_tool)
    world.profile(toml='toolsets = ["shop"]')
    chat = Client(world).say("one")
    world.sim.script(REFUND)
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(chat.post, user(ASK))
        until(lambda: calls)
        turns = f"/sessions/{chat.session}/turns"
        running = next(turn for turn in ok(world.http.get(turns))["data"] if turn["status"] == "running")
        ok(world.http.post(f"{turns}/{running['id']}/cancel"))
    assert stopped.result().status_code == 409

    chat.say(ASK)
    assert (calls, sent(world).count(ASK), "unknown" in world.last.last_text) == (["refund"], 1, True)


def test_a_regeneration_starts_from_the_question_if_no_tool_had_an_effect(world, paid):
    chat = started(world, None, 1)
    world.sim.script(Reply("Half done.", calls=[Call("no_such_tool")]))
    chat.copy().say("two")
    chat.say("two")
    assert ("Half done." in sent(world), "turn_note" in world.last.last_text) == (False, False)
