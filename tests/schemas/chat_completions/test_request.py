"""How a Chat Completions request is read."""

from tests.support.chat_client import PATH, Client, result, sent, user
from tests.support.world import ok

CALLS = [
    {"id": name, "type": "function", "function": {"name": "weather", "arguments": "{}"}} for name in "ab"
]


ASKS = {"role": "assistant", "tool_calls": CALLS}


def test_a_tool_s_unknown_keys_are_ignored(world):
    Client(world, tools=[{"type": "function", "function": {"name": "weather", "icon": "sun"}}]).say("one")
    assert world.last.tool_names == ["weather"]
    assert "icon" not in sent(world)


def test_tool_results_are_put_in_call_order(world):
    world.profile(kind="openai-compatible")
    Client(world).send(user("one"), ASKS, result(CALLS[1], "second"), result(CALLS[0], "first"))
    assert [message["content"] for message in world.last.messages[2:]] == ["first", "second"]


def test_a_request_that_is_only_a_system_message_is_answered(world):
    Client(world, "Write a title.").send()
    assert world.last.last_text.endswith("Write a title.")


def test_a_bad_request_names_its_cause_and_leaves_no_trace(world):
    for body, status, cause in [
        ({"model": "gpt-4o"}, 404, "none called 'gpt-4o'"),
        ({"n": 2}, 422, "`n` is not supported"),
        ({"logprobs": True}, 422, "`logprobs` is not supported"),
        ({"temperature": "hot"}, 422, "temperature"),
        ({"messages": []}, 422, "messages"),
        ({"messages": [user([{"type": "file", "file": {"file_id": "f"}}])]}, 422, "needs `file_data`"),
        ({"messages": [user("a"), result(CALLS[0], "x")]}, 422, "has no tool call 'a'"),
        ({"messages": [user("a"), ASKS, result(CALLS[0], "x")]}, 422, "answers the tool call 'b'"),
        ({"messages": [user("a"), ASKS, *[result(CALLS[0], "x")] * 2]}, 422, "has a result already"),
        ({"messages": [user([{"type": "input_audio"}])]}, 422, "'input_audio'"),
        ({"messages": [user([{"type": "image_url", "image_url": "cat.png"}])]}, 422, "an http(s) URL"),
    ]:
        response = world.http.post(PATH, json={"model": "default", "messages": [user("a")], **body})
        assert cause in ok(response, status)["error"]["message"]
    assert world.sql("SELECT id FROM sessions") == world.sim.requests == []
