"""The part of a request that an earlier one held is not read again, and nobody can tell."""

import pytest

from app.schemas.chat_completions.messages import MessageReader
from tests.support.chat_client import PATH, Client, assistant, sent, tool, user
from tests.support.world import ok


@pytest.fixture
def read(monkeypatch):
    counts, whole = [], MessageReader.read
    monkeypatch.setattr(MessageReader, "read", lambda self, m: (counts.append(len(m)), whole(self, m)))
    return counts


def test_only_the_newest_messages_are_read(world, read):
    chat = Client(world, tools=[tool("weather")]).say(*map(str, range(10)))
    read.clear()
    chat.say("more")
    assert (sum(read), len(world.last.messages), world.last.tool_names) == (3, 21, ["weather"])


def test_an_error_after_a_known_beginning_names_its_place_in_the_whole_list(world):
    chat = Client(world).say("one", "two", "three")
    for wrong, place in (({"role": "robot"}, "messages.7.role"), ({"role": "tool"}, "messages[7]")):
        assert place in ok(chat.post(wrong), 422)["error"]["message"]


def test_limits_hold_after_a_known_beginning(world):
    chat, deep = Client(world).say("one", "two"), []
    for _ in range(130):
        deep = [deep]
    for response in (chat.post(user("three") | {"more": deep}), chat.post(user("three"), more=deep)):
        assert ok(response, 422)["error"]["code"] == "json_too_deep"


def test_two_clients_with_one_beginning_keep_their_own_tools_and_endings(world):
    for name in ("north", "south"):
        history = [user("one"), assistant("Yes."), user(name), assistant("And?"), user("two")]
        for end in (3, 5):
            body = {"model": "default", "user": name, "messages": history[:end], "tools": [tool(name)]}
            ok(world.http.post(PATH, json=body))
    assert ("north" in sent(world), world.last.tool_names) == (False, ["south"])


def test_an_erased_chat_s_text_is_not_kept_and_other_chats_are_still_known(world, read):
    chat, other = Client(world).say("one", "two", "three"), Client(world).say("uno", "dos", "tres")
    ok(world.http.delete(f"/sessions/{chat.session}"), 204)
    for client, unknown in ((chat, 8), (other, 3)):
        read.clear()
        client.say("four")
        assert sum(read) == unknown
