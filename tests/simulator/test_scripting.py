import asyncio
import json
import threading
import time

import httpx
import pytest

from app.simulator import Call, Fault, Reply, Simulator
from tests.simulator.bodies import PATHS, body, call, message, output, tool, user
from tests.support.world import until

LAST_EVENTS = {"anthropic": "message_stop", "responses": "response.completed", "chat": "[DONE]"}


def test_the_script_comes_first_then_the_responder_then_the_echo(sim, post, wire):
    sim.script(Reply("Scripted."))
    sim.responder = lambda request: Reply("Responded.") if request.last_text == "hi" else None
    assert "Scripted." in post(wire, body(wire)).text
    assert "Responded." in post(wire, body(wire)).text
    assert "You said: other" in post(wire, body(wire, user("other"))).text


def test_a_record_describes_its_request(sim, post, wire):
    history = [user("hi"), call(wire), output(wire)]
    sent = body(wire, *history, tools=[tool(wire)], system="Be brief.")
    if wire != "anthropic":
        sent = body(wire, message("system", "Be brief."), *history, tools=[tool(wire)])
    response = post(wire, sent, headers={"X-Client-Request-Id": "s.1.-.keep_warm"})
    [seen] = sim.requests
    assert (seen.format, seen.body, seen.json) == (wire, response.request.content, sent)
    assert (seen.system_text, seen.messages, seen.last_text) == ("Be brief.", history, "ok")
    assert (seen.session_id, seen.turn_id, seen.purpose) == ("s.1", None, "keep_warm")
    assert (seen.tool_names, seen.response_id) == (["f"], response.json()["id"])


@pytest.mark.parametrize("stream", [False, True])
def test_awkward_text_is_sent_as_providers_send_it(sim, post, wire, stream):
    sim.script(Reply("a\ud800\u2028b", chunks=1))
    assert "a\\ud800\u2028b".encode() in post(wire, body(wire, stream=stream)).content


def test_anthropic_tool_input_is_sent_verbatim(sim, post):
    arguments = '{"zz": 1.10,"a":"\\u00e9"}'
    sim.script(Reply(calls=[Call("f", arguments), Call("f", "{broken")]))
    response = post("anthropic", body("anthropic"))
    assert f'"input":{arguments}' in response.text
    assert response.json()["content"][1]["input"] == {}


def test_usage_can_be_dictated_or_omitted(sim, post, wire):
    sim.script(Reply("a", usage={"input": 1000, "cached": 700, "write": 200, "output": 9}))
    sim.script(Reply("a", usage=False))
    usage = json.dumps(post(wire, body(wire)).json()["usage"])
    for figure in (100 if wire == "anthropic" else 1000, 700, 200, 9):
        assert f": {figure}," in usage.replace("}", ",")
    assert not post(wire, body(wire)).json().get("usage")


def test_a_gate_holds_a_stream_after_its_first_text_and_nothing_else(sim, http, post, wire):
    gate = threading.Event()
    sim.script(Reply("firstlater", chunks=2, gate=gate))
    with http.stream("POST", PATHS[wire], json=body(wire, stream=True)) as response:
        lines = response.iter_lines()
        next(line for line in lines if "first" in line)
        assert post(wire, body(wire)).status_code == 200
        assert not sim.requests[0].answered
        gate.set()
        assert LAST_EVENTS[wire] in "".join(lines)
    assert sim.requests[0].answered


def test_a_client_that_leaves_is_not_answered(sim, post):
    gate = threading.Event()
    sim.script(Reply("Late.", gate=gate))
    with pytest.raises(httpx.ReadTimeout):
        post("chat", body("chat"), timeout=0.05)
    until(lambda: sim.requests and sim.requests[0].status)
    post("chat", body("chat"))
    gate.set()
    time.sleep(0.03)  # lets a wrong answer be written; a slow machine cannot fail the test
    assert [request.answered for request in sim.requests] == [False, True]


def test_a_stall_is_silent(sim, post):
    sim.script(Fault(stall=60))
    with pytest.raises(httpx.ReadTimeout):
        post("chat", body("chat"), timeout=0.05)


def test_a_cut_reply_has_output_and_no_end(sim, post, wire):
    sim.script(*[Fault(cut=True, partial=Reply(calls=[Call("erase")]))] * 2)
    streamed, whole = post(wire, body(wire, stream=True)), post(wire, body(wire))
    assert "erase" in streamed.text
    assert LAST_EVENTS[wire] not in streamed.text
    with pytest.raises(json.JSONDecodeError):
        whole.json()
    assert [(request.status, request.answered) for request in sim.requests] == [(200, False)] * 2


def test_it_runs_in_process_without_recording():
    async def ask(sim):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(sim.app)) as client:
            return await client.post("http://sim/a/v1/chat/completions", json=body("chat", stream=True))

    sim, gate = Simulator(record=False), threading.Event()
    sim.script(Reply("Hello.", chunks=1, gate=gate))
    threading.Timer(0.02, gate.set).start()
    assert "Hello." in asyncio.run(ask(sim)).text
    assert sim.requests == []
