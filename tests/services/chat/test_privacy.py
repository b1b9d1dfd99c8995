"""Chats that share a key, name no user and open alike."""

import pytest

from app.simulator import Reply
from tests.support.chat_client import SYSTEM, Client, assistant, sent, user


def prompt(customer, time="10:00"):
    return f"It is {time}.\n{SYSTEM}The customer is {customer}."


def greeted(world, system, *asides):
    world.sim.script(Reply("Hello!"))
    chat = Client(world, system)
    chat.send(user("hi"), *({"role": "system", "content": aside} for aside in asides))
    return chat


@pytest.mark.store
def test_a_chat_finds_its_own_session_among_many_though_its_clock_has_moved(world):
    chats = [greeted(world, prompt(f"no. {n}", f"Friday, May 1, 23:{n:02}")) for n in range(10)]
    later = chats[0].copy(system=prompt("no. 0", "Saturday, May 2, 00:09")).say("Who am I?")

    assert later.session == chats[0].session
    assert sent(world).count("The customer is") == sent(world).count("The customer is no. 0.") == 1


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

    assert plain.copy().say("more").session == plain.session
    assert "A secret." not in sent(world)
    assert told.copy().say("more").session == told.session


def test_a_prompt_that_a_chat_had_earlier_stays_with_it(world):
    plain, named = greeted(world, SYSTEM), greeted(world, SYSTEM + "The customer is Alice.")
    world.sim.script(Reply("Yes."), Reply("Yes."))
    plain.say("Open today?")
    named.copy(system=SYSTEM, name=named.session).say("Open today?")

    plain.say("Who am I?")
    assert "Alice" not in sent(world)
