import pytest

from app.simulator import Call, Reply
from tests.support.chat_client import Client, assistant, result, sent, tool, user


@pytest.fixture(params=["id", "own name"])
def chat(request, world):
    return Client(world, name=world.session() if request.param == "id" else "chat-17")


@pytest.mark.store
def test_a_named_client_may_trim_old_messages(world, chat):
    first = chat.say("oldest", "two").session
    for text in ("three", "four"):
        del chat.history[:2]
        assert chat.say(text).session == first
    assert "oldest" in sent(world)


def test_a_client_of_a_session_that_it_made_may_send_only_what_is_new(world):
    chat = Client(world, name=world.session(), tools=[tool("weather")])
    world.sim.script(Reply("Hello"), Reply(calls=[Call("weather")]))
    first = chat.say("one").session
    call = chat.copy(0).send(user("two"))["tool_calls"][0]
    chat.copy(0).send(result(call, "Rain"))

    assert chat.copy(0, system=None).say("three").session == first
    assert len(world.last.messages) == 7


def test_part_of_a_named_history_leads_no_other_client_to_the_rest(world):
    chat = Client(world, name=world.session()).say("a secret")
    partial = chat.copy(0).say("yes")
    assert partial.session == chat.session
    partial.copy(name=None).say("go on")
    assert "a secret" not in sent(world)


def test_a_named_history_that_diverges_forks_and_the_name_still_serves(world, chat):
    first = chat.say("one", "two", "three").session
    edited = chat.copy(2).say("an edit")
    assert edited.session != first
    assert edited.copy().say("more").session == edited.session
    assert "three" not in sent(world)

    chat.history[0] = user("another start")
    world.expect_break("the edit")
    assert chat.say("four").session == first
    assert "another start" in sent(world)


@pytest.mark.parametrize("alone", ["one", "Write a title for: USER one ASSISTANT Hello"])
def test_a_regeneration_or_a_title_after_the_first_reply_stands_alone(world, alone):
    chat = Client(world, name="chat-17")
    world.sim.script(Reply("Hello"))
    first = chat.say("one").session
    assert chat.copy(0).say(alone).session != first
    assert chat.say("two").session == first


def test_a_session_that_its_client_made_is_not_left_for_any_wording(world):
    texts = ["Make it shorter", "Make it shorter still", "Make it shorter", "Give this chat a title."]
    chat = Client(world, name=world.session())
    assert {chat.copy().say(text).session for text in texts} == {chat.name}
    assert [message["text"] for message in world.messages(chat.name)][::2] == texts


def test_a_trimmed_history_can_be_regenerated_from_its_cache(world, chat):
    chat.say("oldest", "two")
    del chat.history[:2]
    before = chat.copy().say("three") and world.last
    chat.say("three")
    assert world.last.body == before.body


def test_a_client_that_replays_its_history_starts_afresh_when_it_sends_none(world, chat):
    chat.say("one", "two").copy(0).say("an edit of the first message")
    assert len(world.last.messages) == 1


@pytest.mark.parametrize("echoes_id", [False, True])
def test_editing_the_only_message_starts_afresh(world, echoes_id):
    chat = Client(world, name=None if echoes_id else "chat-17").say("a mistake")
    edited = chat.copy(0, name=chat.name or chat.session).say("an edit")
    assert "a mistake" not in sent(world)

    assert edited.copy().say("more").session == edited.session != chat.session
    assert "a mistake" not in sent(world)


def test_a_native_session_can_be_carried_on_with_its_own_instructions(world):
    session = world.session(instructions="Speak French.", user="ann")
    chat = Client(world, system=None, name=session)
    chat.history = [user("one"), assistant(world.turn(session, "one")["text"])]

    assert chat.say("two", "three").session == session
    assert "Speak French." in world.last.system_text


def test_a_name_outlives_its_ended_session(world):
    chat = Client(world, name="chat-17").say("one")
    world.http.post(f"/sessions/{chat.session}/end")
    fresh = chat.copy(0).say("two")

    assert fresh.session != chat.session
    assert fresh.copy().say("three").session == fresh.session


def test_a_lone_message_for_an_ended_session_is_refused(world):
    chat = Client(world, name=world.session()).say("one")
    world.http.post(f"/sessions/{chat.session}/end")
    assert chat.copy(0).post(user("two")).json()["error"]["code"] == "session_ended"


def test_names_keep_alike_chats_apart(world):
    chats = [Client(world, name=name).say("hi") for name in ("a", "b", "c")]
    assert [chat.copy().say("next").session for chat in chats] == [chat.session for chat in chats]


def test_a_wrong_session_id_is_refused_with_its_cause(world):
    world.profile("other")
    refused = [
        Client(world, name="ses_" + "0" * 20).post(user("one")),
        Client(world, name=world.session(profile="other")).post(user("one")),
        Client(world, name=world.session()).post(result({"id": "call_1"}, "Rain")),
    ]
    assert [(response.status_code, response.json()["error"]["code"]) for response in refused] == [
        (404, "session_not_found"),
        (409, "wrong_profile"),
        (422, "wrong_tool_results"),
    ]
    assert world.sim.requests == []
