"""A turn's events name the messages of its transcript, on the replica that runs it and on any other."""

import json
import threading

import pytest

from app.simulator import Call, Fault, Reply
from tests.services.prefix.test_fallback import OUTAGE, with_fallback
from tests.services.turns.test_stop import before_any_reply, cancel, in_mid_reply
from tests.support.faults import begin
from tests.support.scenes import WEATHER, Workshop, answer_briefly, calling, post, results, talk
from tests.support.streams import agreed, drawn
from tests.support.world import events, ok

OSLO = Call("weather", '{"city": "Oslo"}')


def sender(world, session):
    """Return a function that streams a turn, checks it, and returns it with its live events."""
    other = world.replica()

    def send(*script, path="turns", **body):
        world.sim.script(*script)
        response = world.http.post(f"/sessions/{session}/{path}", json={"stream": True, **body})
        *_, (_, _, turn) = events(response.text)
        return turn, agreed(world, other, turn)

    send.other = other
    return send


def client_ids(world, session):
    return [line["client_id"] for line in world.messages(session) if line["role"] == "user"]


def test_pieces_add_up_to_the_stored_calls_and_the_rest_are_dropped(world, kind):
    Workshop(world)
    send = sender(world, session := world.session(tools=[WEATHER]))

    calls = [Call("echo", '{"text": "hi"}', "twice"), Call("echo", "", "twice"), Call("gone")]
    rounds = Reply("Looking.", "Hm.", calls), Reply(calls=[Call("echo", "[1]", "bad")])
    turn, live = send(*rounds, Reply("\n\nNearly.", "So.", [OSLO], chunks=3), input="Go.")
    made = [(call["name"], call["run_by"]) for line in world.messages(session) for call in line["tool_calls"]]
    assert [who for _, who in made] == ["server", "server", "server", "nobody", "client"]
    assert (turn["text"], drawn(live)[1]) == ("Looking.\n\n\n\nNearly.", ["bad"])
    assert [line["reasoning"] for line in world.messages(session) if line["reasoning"]] == ["Hm.", "So."]

    _, live = send(Reply(calls=[Call("weather", '{"ci', "cut")], stop="length"), tool_results=results(turn))
    assert drawn(live)[1] == ["cut"] and live[1][2]["input_message_id"] is None

    broken = Fault(cut=True, partial=Reply("Half", calls=[Call("weather", OSLO.arguments, "lost")]))
    turn, live = send(calling("echo"), broken, input="Again.")
    assert (turn["status"], drawn(live)[1]) == ("failed", ["lost"])


@pytest.mark.store
def test_ids_hold_through_every_way_in_which_a_turn_can_follow_another(world):
    with_fallback(world)
    send = sender(world, session := world.session(tools=[WEATHER]))
    answer_briefly(world)
    send(input="One.", client_id="a")
    turn, _ = send(Fault(500), Reply(calls=[OSLO]), input="Retried.", client_id="b")
    turn, _ = send(input="Never mind the weather.", client_id="c")

    turn, _ = send(path=f"turns/{turn['id']}/regenerate")
    world.expect_break("the edits", 2, counted=False)
    turn, _ = send(path=f"turns/{turn['id']}/regenerate", input="Edited.")
    assert client_ids(world, session) == ["a", "b", "c"]
    send(path=f"turns/{turn['id']}/regenerate", input="Edited again.", client_id="d")

    waiting = before_any_reply(world, session, "Interrupted.", client_id="e")
    assert ok(world.http.get(waiting))["client_id"] == "e"
    turn, _ = send(input="Shorter.", client_id="f", on_busy="interrupt")
    send(path=f"turns/{turn['id']}/regenerate")

    turn, _ = send(Fault(401), input="Failed.", client_id="g")
    send(path=f"turns/{turn['id']}/regenerate")

    stopped = cancel(world, in_mid_reply(world, session, "Stopped.", reasoning="Let me see."))
    agreed(world, send.other, stopped)
    assert world.messages(session)[-1]["reasoning"] == "Let me see."

    talk(world, session, 4)
    world.expect_break("the compaction")
    turn, _ = send(Fault(400, "prompt is too long"), input="Compacted.")
    assert turn["cache"]["cause"] == "compression"
    assert send(*OUTAGE, input="Moved.")[0]["cache"]["cause"] == "model_switch"

    assert client_ids(world, session)[:7] == ["a", "b", "d", "e", "f", "g", None]
    export = ok(world.http.get(f"/sessions/{session}/export"))
    for copy in (
        post(world, session, "fork", 201),
        ok(world.http.post("/sessions/import", json=export), 201),
    ):
        assert world.messages(copy["id"]) == world.messages(session)


@pytest.mark.store
def test_the_ids_of_a_step_that_stored_nothing_go_to_no_later_message(world):
    send, given = sender(world, session := world.session()), []

    def step(*script, **body):
        turn, live = send(*script, **body)
        given.extend(live[1][2][key] for key in ("input_message_id", "message_id"))
        return f"turns/{turn['id']}/regenerate"

    broken = Fault(cut=True, partial=Reply("Half"))
    step(broken, input="Lost.")
    again = step(input="One.")
    step(broken, path=again)
    step(path=again)
    step(broken, input="Lost again.", model="claude-opus-5")
    world.expect_break("the switch that was taken back")
    step(input="Two.")

    assert len(set(given)) == len(given) == 12
    assert [line["id"] for line in world.messages(session)] == [*given[6:8], *given[10:]]


@pytest.mark.store
def test_another_replica_sends_each_step_once_it_is_stored_and_resumes_without_repeats(world):
    Workshop(world)
    session, other, gate = world.session(), world.replica(), threading.Event()
    world.sim.script(Reply("Looking.", calls=[Call("echo")]), Reply("one two", chunks=2, gate=gate))
    address = begin(world, session, "Go.") + "/events"

    with other.http.stream("GET", address) as response:
        stream, first = events(response.iter_lines()), []
        while not first or first[-1][1] != "tool.result":
            first.append(next(stream))
    gate.set()
    resumed = {"Last-Event-ID": str(first[-1][0])}
    rest, where_it_ran = (
        list(events(each.http.get(address, headers=resumed).text)) for each in (other, world)
    )

    assert [*first, *rest][1:] == list(events(other.http.get(address).text))[1:]
    assert [name for _, name, _ in rest] == ["step.started", "text.delta", "turn.finished"]
    assert where_it_ran == rest


def test_an_export_without_the_recorded_facts_opens_and_none_is_made_up(world):
    world.sim.script(Reply("Looking.", "Hm.", [OSLO]))
    turn = world.turn(session := world.session(tools=[WEATHER]), "Go.", client_id="a")
    assert (
        ok(world.post_turn(session, tool_results=results(turn), client_id="b"), 422)["code"] == "empty_turn"
    )
    world.turn(
        session, tool_results=results(turn, "This call was not run: the person who was asked denied it.")
    )
    export = ok(world.http.get(f"/sessions/{session}/export"))
    for line in export["transcript"]:
        del line["client_id"], line["reasoning"], line["approval"]
        for call in line["tool_calls"]:
            del call["run_by"], call["needs_approval"]

    asked, reply, result, _ = world.messages(ok(world.http.post("/sessions/import", json=export), 201)["id"])

    assert (asked["client_id"], reply["reasoning"], result["denied"]) == (None, "", False)
    assert reply["tool_calls"] == [turn["tool_calls"][0] | {"run_by": None, "needs_approval": False}]


def test_a_chat_clients_reply_is_stored_as_that_client_resends_it_and_replayed_in_one_chunk(world):
    Workshop(world)
    asked = {"model": "default", "messages": [{"role": "user", "content": "Go."}]}
    asked["tools"] = [{"type": "function", "function": WEATHER}]
    world.sim.script(Reply("Looking.", "Hm.", [OSLO]))
    first = world.http.post("/v1/chat/completions", json=asked)
    reply = ok(first)["choices"][0]["message"]
    answer = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Rain."}
    resent = asked | {"messages": [*asked["messages"], reply, answer], "user": "another", "stream": True}

    world.sim.script(Reply("One.", calls=[Call("echo")], chunks=1), Reply("Two.", chunks=1))
    sent = {"json": resent, "headers": {"Idempotency-Key": "k"}}
    live, replayed = (each.http.post("/v1/chat/completions", **sent) for each in (world, world.replica()))

    def contents(response):
        chunks = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]
        return [chunk["choices"][0]["delta"] for chunk in chunks[1:-1]]

    assert contents(live) == [{"content": "One."}, {"content": "\n\nTwo."}]
    assert contents(replayed) == [{"content": "One.\n\nTwo."}]
    ours, theirs = (
        world.messages(each.headers["x-session-id"])[1] | {"turn_id": None} for each in (first, live)
    )
    assert ours == theirs and first.headers["x-session-id"] != live.headers["x-session-id"]
