"""A tool call's id is replayed as written wherever the host takes it."""

import pytest

from app.simulator import Call, Reply
from tests.support.chat_client import Client, result, tool, user
from tests.support.scenes import WEATHER, results
from tests.support.world import ok

ODD = "search.v2:3"


def ids_sent(request):
    messages = request.json["messages"]
    calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    return calls, [message["tool_call_id"] for message in messages if message["role"] == "tool"]


def open_round(world, call_id=ODD):
    world.sim.script(Reply(calls=[Call("weather", id=call_id)]))
    session = world.session(tools=[WEATHER])
    return session, world.turn(session, "What is the weather?")


@pytest.mark.parametrize("kind", ["openai-compatible", "openrouter", "deepseek"])
@pytest.mark.parametrize("call_id", [ODD, "call_1__thought__" + "Ab+/" * 300], ids=["odd", "long"])
def test_a_chat_servers_own_id_is_replayed_as_written(world, kind, call_id):
    world.profile(kind=kind)
    session, turn = open_round(world, call_id)
    export = ok(world.http.get(f"/sessions/{session}/export"))
    ok(world.http.delete(f"/sessions/{session}"), 204)
    ok(world.http.post("/sessions/import", json=export), 201)

    world.turn(session, tool_results=results(turn))
    assert ids_sent(world.last) == ([call_id], [call_id])


@pytest.mark.parametrize(("model", "kept"), [("kimi-k2", True), ("claude-sonnet-5-5", False)])
def test_an_id_from_a_clients_history_is_replaced_only_for_a_model_that_refuses_it(world, model, kept):
    world.profile(kind="openai-compatible", model=model)
    call = {"id": ODD, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    client = Client(world, tools=[tool("weather")])
    client.send(user("Weather?"), {"role": "assistant", "tool_calls": [call]}, result(call, "Rain."))

    calls, answered = ids_sent(world.last)
    assert (calls == [ODD], answered) == (kept, calls)


@pytest.mark.parametrize("kind", ["anthropic", "openai-compatible"])
def test_a_move_to_claude_replaces_the_id_in_call_and_result(world, kind):
    world.profile(kind="openai-compatible")
    session, turn = open_round(world)
    world.turn(session, tool_results=results(turn))
    world.profile(kind=kind, model="claude-sonnet-5-5")
    world.refresh()
    world.expect_break("model")

    assert world.turn(session, "And now?")["cache"]["cause"] == "model_switch"
    assert ODD.encode() not in world.last.body


def test_an_id_that_an_earlier_call_has_is_replaced(world):
    world.profile(kind="openai-compatible")
    session, turn = open_round(world, "call_0")
    world.sim.script(Reply(calls=[Call("weather", id="call_0")]))
    world.turn(session, tool_results=results(world.turn(session, tool_results=results(turn))))

    calls, answered = ids_sent(world.last)
    assert calls == answered
    assert calls[0] == "call_0" != calls[1]
