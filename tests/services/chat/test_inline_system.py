"""System messages inside the history."""

import hashlib
import json

import pytest

from app.simulator import Reply
from tests.support.chat_client import SYSTEM, Client, breaks, sent, sessions, system, user
from tests.support.parity import MARKER, divergence
from tests.support.world import ok

THINKS = 'extra = {thinking = {type = "adaptive"}}'


def for_one_question(chat, fact):
    chat.send(system(fact), user("How many?"))
    del chat.history[-3]


def test_one_for_the_newest_message_follows_the_last_marker_and_is_not_replayed(world, kind):
    world.sim.responder = lambda request: Reply("Some.")
    chat = Client(world).say("one")
    for number in range(20):
        for_one_question(chat, f"Stock: {number} " + "of tea " * 200)
        assert sent(world).count("Stock: ") == 1
        assert f"Stock: {number}" in world.last.last_text
        assert not MARKER.search(json.dumps(world.last.messages[-1]).encode())

    assert (sessions(world), breaks(world)) == ([chat.session], 0)


def test_a_model_that_binds_its_reasoning_keeps_it_under_the_vendor_s_one_turn_message(world):
    world.profile(provider=THINKS)
    chat = Client(world)
    chat.say("one")
    for number in range(3):
        for_one_question(chat, f"Stock: {number}")
    document = ok(world.http.get(f"/sessions/{chat.session}/export"))
    ok(world.http.post("/sessions/import", json=document), 201)

    inline = [message for message in world.last.messages if message["role"] == "system"]
    assert [message["clear_at"] for message in inline] == ["next_user_message"] * 3
    assert (sent(world).count('"signature"'), breaks(world), len(world.sim.requests)) == (3, 0, 4)


@pytest.mark.parametrize("provider", ["", THINKS])
@pytest.mark.parametrize("name", [None, "chat-17"])
def test_one_that_the_client_sends_again_stays_in_its_place_without_a_break(world, provider, name):
    world.profile(provider=provider)
    chat = Client(world, name=name).say("one")
    for number in range(3):
        chat.send(system(f"Rule {number}!"), user("Next"))
    chat.say("Last")

    assert [message["role"] for message in world.last.messages[2:-1]] == ["user", "system", "assistant"] * 3
    assert "clear_at" not in sent(world)
    assert (sessions(world), breaks(world), len(world.sim.requests)) == ([chat.session], 0, 5)
    assert world.last.cached_tokens >= world.sim.requests[-2].input_tokens - 10


@pytest.mark.parametrize(("place", "counted"), [(3, 0), (2, 0), (1, 1)])
def test_a_new_one_above_a_reply_reaches_the_model_and_lasts_as_long_as_it_is_sent(
    world, kind, place, counted
):
    world.expect_break("inserted, and taken out", times=counted + 1)
    chat = Client(world).say("one", "two")
    chat.history.insert(place, system("Speak French."))
    for text in ("three", "four"):
        chat.say(text)
        assert sent(world).count("Speak French.") == 1

    del chat.history[place]
    chat.say("five")
    assert "French" not in sent(world)
    assert (sessions(world), breaks(world, cause="history_edit")) == ([chat.session], counted + 1)


@pytest.mark.parametrize("body", [{}, {"user": "ann"}])
def test_passages_in_the_system_prompt_do_not_pile_up(world, body):
    world.expect_break("new passages", times=5)
    chat = Client(world, **body)
    for turn in range(6):
        chat.system = SYSTEM * 4 + "".join(f"Passage {turn}.{line}\n" for line in range(12))
        chat.say("next")
        assert sent(world).count("Passage") == sent(world).count(f"Passage {turn}.") == 12


def test_one_beside_an_appended_refresh_is_accepted(world):
    chat = Client(world).say("one")
    world.write("SOUL.md", (world.home / "profiles/default/SOUL.md").read_text() + "Be brief.\n")
    world.refresh(mode="append")
    chat.send(system("Stock: 3"), user("two"))
    chat.say("three")

    assert all(text in sent(world) for text in ("Be brief.", "Stock: 3"))
    assert (breaks(world), len(world.sim.requests)) == (0, 3)


@pytest.mark.parametrize("name", [None, "chat-17"])
@pytest.mark.parametrize("now", ["Speak French.", "Speak German."])
def test_a_chat_from_the_first_release_goes_on_unless_one_has_changed(world, name, now):
    chat = Client(world, name=name).say("one")
    chat.send(system("Speak French."), user("two"))
    session, before = chat.say("three").session, world.last
    world.sql("DELETE FROM hints")
    world.sql("UPDATE marks SET wording = 'some'")
    told = hashlib.sha256(b"Speak French.").hexdigest()[:32]
    world.sql("UPDATE marks SET extras = :told WHERE extras <> ''", told=told)
    chat.history[2] = system(now)
    world.expect_break("the change, in a chat that its name finds", int(bool(name) and "German" in now))
    chat.say("four")

    assert now in sent(world)
    if "French" in now:
        assert (chat.session, divergence(before, world.last)) == (session, None)


def test_one_with_no_question_beside_it_is_not_shown_as_the_users(world, kind):
    chat = Client(world).say("oldest", "two")
    chat.send(system("Offer at most 5% off."))
    assert (world.last.messages[-1]["role"], "5% off" in sent(world)) == ("user", True)
    ok(world.http.post(f"/sessions/{chat.session}/turns/{chat.completion['id']}/regenerate", json={}))
    assert (world.last.messages[-1]["role"], "5% off" in sent(world)) == ("user", True)
    roles = [message["role"] for message in world.messages(chat.session)]
    assert roles[::2] == ["user", "user", "system"]

    imported = chat.copy(name="another").say("three").session
    assert [message["role"] for message in world.messages(imported)][:6] == roles


def test_a_trimmed_chat_goes_on_past_one_with_no_question_beside_it(world):
    chat = Client(world, name="chat-17").say("oldest", "two")
    chat.send(system("Offer at most 5% off."))
    chat.copy(history=chat.history[2:]).say("three")

    assert ("oldest" in sent(world), sessions(world), breaks(world)) == (True, [chat.session], 0)
