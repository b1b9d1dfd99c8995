"""Stopping or interrupting a turn loses neither its question nor what was written of the answer."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Fault, Reply
from tests.support.faults import begin, finished, key, said
from tests.support.files import PDF, document, encoded, text
from tests.support.scenes import WEATHER, Workshop, calling, results, tool_lines
from tests.support.world import events, ok, until


def in_mid_reply(world, session, words, path="turns", first="text.delta", **reply):
    """Returns the turn's address once its first piece has been streamed."""
    world.sim.script(Reply("Your order has left.", chunks=4, gate=threading.Event(), **reply))
    body = {"input": words, "stream": True}
    with world.http.stream("POST", f"/sessions/{session}/{path}", json=body) as response:
        stream = events(response.iter_lines())
        _, _, turn = next(stream)
        next(name for _, name, _ in stream if name == first)
    return f"/sessions/{session}/turns/{turn['id']}"


def before_any_reply(world, session, words, **body):
    world.sim.script(Fault(stall=60))
    sent = len(world.sim.requests)
    address = begin(world, session, words, **body)
    until(lambda: len(world.sim.requests) > sent)
    return address


def cancel(world, address):
    return ok(world.http.post(f"{address}/cancel"))


@pytest.mark.store
@pytest.mark.parametrize("how", ["cancel", "interrupt"])
def test_a_turn_stopped_in_mid_reply_joins_the_history(world, kind, how):
    address = in_mid_reply(world, session := world.session(), "My order is 4711.", reasoning="Let me see.")
    if how == "cancel":
        cancel(world, address)
        world.restart()

    following = world.turn(session, "Shorter, please.", on_busy="interrupt")

    stopped = ok(world.http.get(address))
    assert (stopped["status"], stopped["stop_reason"], stopped["text"]) == ("cancelled", "cancelled", "Your ")
    assert [line["text"] for line in world.messages(session)][:3] == [
        "My order is 4711.",
        "Your ",
        "Shorter, please.",
    ]
    assert b"4711" in world.last.body and b'"Your "' in world.last.body
    assert (following["cache"]["prefix"], following["cache"]["cause"]) == ("extended", None)


def test_a_stopped_turn_or_edit_can_be_regenerated(world):
    turn = cancel(world, in_mid_reply(world, session := world.session(), "My order is 4711."))
    address = in_mid_reply(world, session, "My order is 4712.", f"turns/{turn['id']}/regenerate")
    cancel(world, address)
    original = world.last

    world.sim.script(Reply("It has left."))
    ok(world.http.post(f"{address}/regenerate", json={"stream": False}))

    assert world.last.messages == original.messages
    assert [line["text"] for line in world.messages(session)] == ["My order is 4712.", "It has left."]


@pytest.mark.store
@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_the_newest_turn_can_be_regenerated_although_it_stored_nothing(world, ending):
    world.turn(session := world.session(), "Hello.")
    parts, context = [text("My order is 4711."), document()], {"page": "/orders"}
    if ending == "failed":
        world.sim.script(Fault(401))
        failed = ok(world.post_turn(session, parts, context=context), 502)
        address = f"/sessions/{session}/turns/{failed['turn_id']}"
    else:
        cancel(world, address := before_any_reply(world, session, parts, context=context))

    new = ok(world.http.post(f"{address}/regenerate"))

    assert said(world, session) == ["Hello.", "My order is 4711."]
    assert [world.last.body.count(part) for part in (b"4711", b"/orders", encoded(PDF))] == [1, 1, 1]
    assert ok(world.http.get(address))["replaced_by"] == new["id"]
    assert ok(world.http.post(f"{address}/regenerate"), 409)["code"] == "turn_not_in_history"


def test_a_turn_that_stored_nothing_is_not_regenerated_once_the_chat_has_gone_on(world):
    cancel(world, address := before_any_reply(world, session := world.session(), "Withdrawn."))
    world.turn(session, "Something else.")

    assert ok(world.http.post(f"{address}/regenerate"), 409)["code"] == "turn_not_in_history"
    assert said(world, session) == ["Something else."]


@pytest.mark.store
def test_an_interruption_carries_what_it_interrupted_through_more_of_them_and_a_retry(world, kind):
    session = world.session()
    before_any_reply(world, session, "My order is 4711.", context={"page": "/orders"})
    before_any_reply(world, session, "It is a spade.", on_busy="interrupt")
    world.sim.script(Fault(401))
    ok(world.post_turn(session, "Shorter, please.", key("k"), on_busy="interrupt"), 502)

    world.turn(session, "Shorter, please.", headers=key("k"), on_busy="interrupt")
    world.turn(session, "Thanks.", on_busy="interrupt")

    assert said(world, session) == ["My order is 4711.", "It is a spade.", "Shorter, please.", "Thanks."]
    assert [world.last.body.count(part) for part in (b"4711", b"spade", b"/orders")] == [1, 1, 1]


def test_an_interruption_carries_the_clients_tool_results(world):
    world.sim.script(calling("weather"))
    asked = world.turn(session := world.session(tools=[WEATHER]), "Go.")
    before_any_reply(world, session, None, tool_results=results(asked, "Rain."))

    world.turn(session, "In Celsius.", on_busy="interrupt")

    assert [line["text"] for line in tool_lines(world, session)] == ["Rain."] and b"Rain." in world.last.body


@pytest.mark.store
def test_a_stop_gives_each_running_call_a_result_at_once(world):
    workshop, session = Workshop(world), world.session(tools=[WEATHER])
    workshop.parallel = False
    world.sim.script(calling("echo", "slow", "echo", "weather"))
    with ThreadPoolExecutor() as threads:
        threads.submit(world.post_turn, session, "Go.")
        until(lambda: "slow" in workshop.ran)
        address = f"/sessions/{session}/turns/{world.last.turn_id}"
        assert cancel(world, address)["status"] == finished(world, address)["status"] == "cancelled"

    done, unknown, unstarted = (line["text"] for line in tool_lines(world, session))
    assert (done, "outcome is unknown" in unknown, "was not run" in unstarted) == ("echo ran.", True, True)
    ok(world.http.post(f"{address}/regenerate"))
    assert (workshop.ran, len(tool_lines(world, session))) == (["echo", "slow"], 4)
