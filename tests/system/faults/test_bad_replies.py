"""No reply of a provider's, however broken, loses a conversation or leaves it stuck."""

import json

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.faults import refused, said
from tests.support.world import events, ok

WEATHER = {"name": "weather", "description": "The weather.", "parameters": {"type": "object"}}


def test_a_lone_surrogate_from_client_tool_or_model_is_repaired_once(world, kind):
    session = world.session(tools=[WEATHER])

    def post(**body):
        headers = {"Content-Type": "application/json"}
        return ok(world.http.post(f"/sessions/{session}/turns", content=json.dumps(body), headers=headers))

    world.sim.script(Reply("model \ud83d.", calls=[Call("weather")]))
    [call] = post(input="client \ud83d.")["tool_calls"]
    post(tool_results=[{"id": call["id"], "content": "tool \udc00."}])
    world.restart()
    assert post(input="and now?")["cache"]["prefix"] == "extended"

    sent = json.dumps(json.loads(world.last.body), ensure_ascii=False).encode().decode()
    assert all(f"{source} \ufffd." in sent for source in ("client", "model", "tool"))


def test_rejected_reasoning_is_dropped_once_and_counted_once(world):
    session = world.session()
    world.sim.script(Reply("Fine.", reasoning="Old thoughts."))
    world.turn(session, "one")
    world.turn(session, "and")
    refusal = Fault(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    world.sim.responder = lambda request: refusal if b"Old thoughts." in request.body else None
    world.expect_break("the probe without it", purpose="probe", counted=False)
    world.expect_break("the reasoning is dropped")

    assert world.turn(session, "two")["cache"]["cause"] == "history_edit"
    carried = [b"Old thoughts." in r.body for r in world.sim.requests if r.purpose == "turn"]
    assert carried == [False, True, True, False]
    assert world.metric("cache_breaks_total") == world.metric("cache_breaks_total", cause="history_edit") == 1
    world.restart()
    assert world.turn(session, "three")["cache"]["cause"] is None
    assert len(world.sim.requests) == 8


@pytest.mark.parametrize("how", ["cut", "in_stream"])
def test_a_stream_that_breaks_after_200_fails_the_turn_and_runs_no_tool(world, kind, how):
    world.profile(kind=kind, toml='toolsets = ["memory"]')
    session = world.session(user="ann")
    write = Call("memory", '{"target": "user", "action": "add", "content": "Likes tea."}')
    world.sim.script(Fault(500, partial=Reply("Noting that", calls=[write]), **{how: True}))

    told = list(events(world.post_turn(session, "one", stream=True).text))
    turn = told[-1][2]
    assert (turn["status"], turn["error"]["status"], turn["input"]) == ("failed", 502, "one")
    assert set(turn["usage"].values()) == {None}
    assert not {"tool.call", "tool.result"} & {name for _, name, _ in told}
    assert world.sql("SELECT * FROM memories") == []

    world.turn(session, "two")
    assert "memory" in world.last.tool_names and b"Noting that" not in world.last.body
    assert len(world.sim.requests) == 2


def test_input_in_place_of_tool_results_closes_each_open_call_once(world, kind):
    session = world.session(tools=[WEATHER])
    world.sim.script(Reply(calls=[Call("weather"), Call("weather")]))
    calls = world.turn(session, "one")["tool_calls"]
    world.turn(session, "never mind")
    late = world.post_turn(session, tool_results=[{"id": call["id"], "content": "Rain."} for call in calls])
    assert refused(late, 422) == "wrong_tool_results"
    world.turn(session, "three")
    assert world.last.body.count(b"outcome is unknown") == 2


def test_a_message_over_the_providers_body_cap_does_not_poison_the_session(world):
    session = world.session()
    world.sim.max_body_bytes = 50_000
    first = world.turn(session, "one")
    response = world.post_turn(session, "x" * 60_000)
    assert response.status_code in (413, 422) and response.json()["turn_id"]
    world.turn(session, "two")
    assert said(world, session) == ["one", "two"]

    world.sim.max_body_bytes, calls = 1, len(world.sim.requests)
    ok(world.http.post(f"/sessions/{session}/rewind", json={"turn_id": first["id"]}))
    assert (said(world, session), len(world.sim.requests)) == (["one"], calls)


def test_a_history_that_outgrows_the_providers_body_cap_recovers(world):
    session = world.session()
    world.sim.max_body_bytes = 50_000
    world.sim.responder = lambda request: Reply("Noted.")
    causes = [world.turn(session, f"{n} " + "word " * 2000)["cache"]["cause"] for n in range(8)]
    assert 413 in [request.status for request in world.sim.requests]
    assert set(causes) == {None, "compression"}
    assert len(said(world, session)) == 8
    world.expect_break("the compactions", causes.count("compression"))
