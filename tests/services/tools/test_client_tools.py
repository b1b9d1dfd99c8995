import json

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.parity import MARKER
from tests.support.scenes import WEATHER, calling, results, tool_lines
from tests.support.world import events, ok

ODD_ARGUMENTS = r'{"zz": 1.10,"a":"\u00e9"}'


def asks(world, reply, **body):
    session = world.session(tools=[WEATHER])
    world.sim.script(reply)
    return session, world.turn(session, "What is the weather?", **body)


def test_results_in_any_order_are_stored_in_call_order(world, kind):
    cities = ["Oslo", "Lima", "Pune"]
    session, turn = asks(world, Reply(calls=[Call("weather", json.dumps({"city": c})) for c in cities]))
    assert turn["status"] == "requires_action"
    assert [json.loads(call["arguments"])["city"] for call in turn["tool_calls"]] == cities
    assert ok(world.http.get(f"/sessions/{session}"))["tool_calls"] == turn["tool_calls"]

    given = [{"id": call["id"], "content": f"result-{n}"} for n, call in enumerate(turn["tool_calls"])]
    done = world.turn(session, tool_results=given[::-1])

    assert (done["status"], done["cache"]["prefix"]) == ("completed", "extended")
    places = [world.last.body.index(b"result-%d" % n) for n in range(3)]
    assert places == sorted(places)
    assert [line["text"] for line in tool_lines(world, session)] == ["result-0", "result-1", "result-2"]


def test_arguments_are_streamed_before_their_calls(world, kind):
    arguments = ['{"city": "Oslo"}', '{"city": "Lima"}']
    world.sim.script(Reply("Looking.", calls=[Call("weather", text) for text in arguments]))
    seen = list(events(world.post_turn(world.session(tools=[WEATHER]), "Weather?", stream=True).text))

    deltas = [data for _, name, data in seen if name == "tool.delta"]
    assert ["".join(d["arguments"] for d in deltas if d["index"] == n) for n in (0, 1)] == arguments
    assert [name for _, name, _ in seen[-3:]] == ["tool.call", "tool.call", "turn.finished"]
    facts = {"run_by": "client", "needs_approval": False, "message_id": "msg_2"}
    assert [data for _, _, data in seen[-3:-1]] == [call | facts for call in seen[-1][2]["tool_calls"]]


def test_wrong_result_ids_are_named_and_change_nothing(world):
    session, turn = asks(world, calling("weather", "weather"))
    first, second = results(turn)

    wrong = [first, first, {"id": "call_stray", "content": "?"}]
    problem = ok(world.post_turn(session, tool_results=wrong), 422)

    named = {"unknown": ["call_stray"], "missing": [second["id"]], "repeated": [first["id"]]}
    assert {fault: problem[fault] for fault in named} == named
    assert all(ids[0] in problem["detail"] for ids in named.values())
    assert len(world.sim.requests) == 1
    assert world.turn(session, tool_results=[first, second])["status"] == "completed"
    assert "No call is open" in ok(world.post_turn(session, tool_results=[first]), 422)["detail"]


def test_input_in_place_of_results_closes_each_open_call_once(world, kind):
    session, turn = asks(world, calling("weather", "weather"))
    world.turn(session, "Never mind.")
    world.turn(session, "Still there?")

    assert world.last.body.count(b"outcome is unknown") == 2
    closed = [(line["tool_call_id"], line["is_error"]) for line in tool_lines(world, session)]
    assert closed == [(call["id"], True) for call in turn["tool_calls"]]


def test_results_and_input_can_come_together(world, kind):
    session, turn = asks(world, calling("weather"))
    world.turn(session, "And tomorrow?", tool_results=results(turn, {"rain": True}))
    said = [(message["role"], message["text"]) for message in world.messages(session)]
    assert said[2:4] == [("tool", '{"rain":true}'), ("user", "And tomorrow?")]


def test_results_can_be_sent_again_after_the_provider_failed(world):
    session, turn = asks(world, calling("weather"))
    world.sim.script(Fault(400))
    ok(world.post_turn(session, tool_results=results(turn)), 400)
    assert world.turn(session, tool_results=results(turn))["status"] == "completed"
    assert len(tool_lines(world, session)) == 1


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_whatever_the_model_calls_the_history_stays_acceptable(world, kind, stream):
    good = [Call("weather", '{"city": "\\ud800"}', id="twice"), Call("weather", "", id="twice")]
    bad = [Call("weather", "[1]"), Call("no such tool!"), Call("absent")]
    if stream or kind != "anthropic":  # a whole Messages reply holds arguments as JSON, not as text
        bad.append(Call("weather", '{"city": "Os'))
    session, turn = asks(world, Reply(calls=[*bad, *good]), stream=stream)

    assert [json.loads(call["arguments"]) for call in turn["tool_calls"]] == [{"city": "\ufffd"}, {}]
    world.sim.script(Reply(calls=[Call("weather", id="twice")]))
    again = world.turn(session, tool_results=results(turn), stream=stream)
    world.turn(session, tool_results=results(again))

    lines = tool_lines(world, session)
    assert [line["is_error"] for line in lines] == [True] * len(bad) + [False] * 3
    assert len({line["tool_call_id"] for line in lines}) == len(lines)
    assert {request.status for request in world.sim.requests} == {200}


def test_thirty_parallel_calls_read_the_whole_prefix_from_cache(world, kind):
    session = world.session(tools=[WEATHER])
    world.turn(session, "Hello.")
    world.sim.script(Reply(calls=[Call("weather", f'{{"city": "{n}"}}') for n in range(30)]))
    world.turn(session, tool_results=results(world.turn(session, "Everywhere, please.")))
    world.turn(session, "Thanks.")

    for before, after in zip(world.sim.requests[1:], world.sim.requests[2:], strict=False):
        assert after.cached_tokens >= before.input_tokens - 16
        assert len(MARKER.findall(after.body)) in ([0] if kind == "openai-compatible" else range(1, 5))


@pytest.mark.store
def test_argument_bytes_survive_a_restart(world, kind):
    session, turn = asks(world, Reply(calls=[Call("weather", ODD_ARGUMENTS)]))
    world.restart()
    assert ok(world.http.get(f"/sessions/{session}"))["tool_calls"][0]["arguments"] == ODD_ARGUMENTS
    world.turn(session, tool_results=results(turn))

    as_sent = ODD_ARGUMENTS if kind == "anthropic" else json.dumps(ODD_ARGUMENTS)
    assert as_sent.encode() in world.last.body
