"""Chats that share a key, name no user and open alike."""

import pytest

from app.simulator import Reply
from tests.services.learning.steps import LEARNS, add
from tests.support.chat_client import SYSTEM, Client, assistant, sent, tool, user
from tests.support.world import ok


def prompt(customer, time="10:00"):
    return f"It is {time}.\n{SYSTEM}The customer is {customer}."


def greeted(world, system, *inline):
    world.sim.script(Reply("Hello!"))
    chat = Client(world, system)
    chat.send(user("hi"), *({"role": "system", "content": text} for text in inline))
    return chat


def test_prompts_that_differ_only_in_a_clock_and_a_birthday_do_not_cross(world):
    ann, bob = (greeted(world, prompt(f"born on {day}")) for day in ("1990-01-02", "1985-03-04"))
    ann.copy(system=prompt("born on 1990-01-02", "10:01")).say("When was I born?")
    assert "1985-03" not in sent(world)

    ok(world.http.delete(f"/sessions/{bob.session}"), 204)
    world.expect_break("taken for the only chat that has had this history")
    bob.copy(system=prompt("born on 1985-03-04", "10:01")).say("When was I born?")
    assert "1990-01" not in sent(world)


def test_a_regeneration_gets_no_memory_of_one_who_opened_alike(world):
    world.profile(toml=LEARNS)
    ann, bob = greeted(world, SYSTEM), greeted(world, SYSTEM)
    world.sim.script(Reply(calls=[add("The PIN is 4711.")]), Reply("Saved."))
    ann.say("Remember my PIN")
    for _ in range(2):
        session = bob.copy().say("Who am I?").session
        assert "PIN is 4711" not in world.http.get(f"/sessions/{session}/export").text


@pytest.mark.store
def test_a_chat_that_could_be_any_of_several_is_imported(world):
    chats = [greeted(world, prompt(name)) for name in ("Alice", "Bobby")]
    later = chats[0].copy(system=prompt("Carol")).say("Who am I?")

    assert later.session not in [chat.session for chat in chats]
    assert [name for name in ("Alice", "Bobby", "Carol") if name in sent(world)] == ["Carol"]


def test_a_shared_opening_alone_does_not_lead_to_another_prompt(world):
    other = greeted(world, prompt("Alice")).copy(system=prompt("Bobby"))
    other.send(user("And?"), assistant("Said elsewhere."), user("Who am I?"))
    assert "Alice" not in sent(world)


def test_a_system_message_in_mid_list_stays_with_its_chat(world):
    plain, told = greeted(world, SYSTEM), greeted(world, SYSTEM, "A secret.")

    plain.say("more")
    assert "A secret." not in sent(world)
    told.say("more")
    assert "A secret." in sent(world)


def test_a_prompt_that_a_chat_had_earlier_stays_with_it(world):
    plain, named = greeted(world, SYSTEM), greeted(world, SYSTEM + "The customer is Alice.")
    world.sim.script(Reply("Yes."), Reply("Yes."))
    plain.say("Open today?")
    world.expect_break("the name is taken out")
    named.copy(system=SYSTEM, name=named.session).say("Open today?")

    plain.say("Who am I?")
    assert "Alice" not in sent(world)


@pytest.mark.parametrize("body", [{}, {"user": "support"}])
def test_a_history_that_only_ends_on_the_same_words_takes_nothing_from_that_chat(world, body):
    world.profile(kind="openai-compatible")
    world.expect_break("taken for an edit")
    world.sim.script(Reply("Understood.", reasoning="Her PIN is 4711."))
    Client(world, prompt("number 1202555010"), tools=[tool("vault")], **body).say("My PIN is 4711.")

    stranger = Client(world, prompt("number 1303555019", "10:01"), **body)
    stranger.send(user("Be brief."), assistant("Understood."), user("Who am I?"))
    assert not any(private in sent(world) for private in ("4711", "1202555010", "vault"))
