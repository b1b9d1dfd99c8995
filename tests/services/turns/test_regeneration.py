import json
import threading
from itertools import islice

import pytest

from app.simulator import Fault, Reply
from tests.support.faults import hold_up, key, said
from tests.support.files import PDF, document, encoded, image, text
from tests.support.parity import divergence
from tests.support.scenes import WEATHER, Workshop, calling, post, window
from tests.support.world import events, ok


def regenerate(world, turn, status=200, headers=None, **body):
    path = f"/sessions/{turn['session_id']}/turns/{turn['id']}/regenerate"
    return ok(world.http.post(path, json=body, headers=headers), status)


def stored(world, turn):
    return ok(world.http.get(f"/sessions/{turn['session_id']}/turns/{turn['id']}"))


@pytest.mark.store
@pytest.mark.parametrize("place", [0, 1])
def test_a_regenerated_turn_repeats_its_request_and_replaces_all_that_followed(world, kind, place):
    session, parts = world.session(), [text("Look"), document(), text("and"), image()]
    turns = [world.turn(session, parts, context={"page": n}, metadata={"n": n}) for n in range(3)]
    original = world.sim.requests[place]
    world.restart()
    world.sim.script(Reply("Better."))
    world.expect_break("later turns are gone", counted=False)

    new = regenerate(world, turns[place], discard_later=True)

    assert divergence(original, world.last) is divergence(world.last, original) is None
    assert world.last.cached_tokens > 0.9 * world.last.input_tokens
    assert (new["cache"]["cause"], new["metadata"]) == (None, {"n": place})
    assert [stored(world, turn)["replaced_by"] for turn in turns] == [None] * place + [new["id"]] * (
        3 - place
    )
    assert [line["text"] for line in world.messages(session)[2 * place :]] == ["Look\n\nand", "Better."]
    assert ok(world.http.get(f"/sessions/{session}"))["totals"]["turns"] == place + 1
    assert world.turn(session, "Next")["cache"]["prefix"] == "extended"
    assert regenerate(world, turns[2], 409)["code"] == "turn_not_in_history"


def test_an_edit_keeps_added_messages_and_new_instructions(world):
    world.turn(session := world.session(), "One")
    post(world, session, "messages", 201, role="assistant", text="This is Ada.")
    ok(world.http.patch(f"/sessions/{session}", json={"instructions": "Speak Dutch."}))
    world.refresh(mode="append")
    turn = world.turn(session, "My passwrod")
    world.expect_break("the edit", counted=False)

    path = f"/sessions/{session}/turns/{turn['id']}/regenerate"
    *_, (_, _, new) = events(world.http.post(path, json={"input": "My password", "stream": True}).text)

    assert (new["status"], new["cache"]["cause"], said(world, session)) == (
        "completed",
        None,
        ["One", "My password"],
    )
    assert [world.last.body.count(words) for words in (b"is Ada", b"Speak Dutch", b"passwrod")] == [1, 1, 0]


def test_a_turn_that_compacted_is_regenerated_from_its_summary(world):
    window(world, 3000)
    session = world.session()
    world.sim.responder = lambda request: Reply("Brief.")
    world.expect_break("the compaction")
    while (turn := world.turn(session, "word " * 200))["cache"]["cause"] != "compression":
        pass
    original, before = world.last, len(world.sim.requests)

    assert regenerate(world, turn)["cache"]["cause"] is None
    assert (divergence(original, world.last), len(world.sim.requests)) == (None, before + 1)


def test_regenerating_the_answer_to_tool_results_sends_the_same_results(world, kind):
    world.sim.script(calling("weather"))
    asked = world.turn(session := world.session(tools=[WEATHER]), "Go.")
    turn = world.turn(session, tool_results=[{"id": asked["tool_calls"][0]["id"], "parts": [document()]}])
    original = world.last

    regenerate(world, turn)

    assert world.last.body == original.body and encoded(PDF) in world.last.body
    assert [line["role"] for line in world.messages(session)] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.store
def test_a_regeneration_that_fails_replaces_nothing_and_can_itself_be_regenerated(world):
    turn = world.turn(session := world.session(), "One")
    before = world.messages(session)
    world.sim.script(Fault(401))

    problem = regenerate(world, turn, 502, input="Uno")

    assert problem["committed"] is False
    assert (world.messages(session), stored(world, turn)["replaced_by"]) == (before, None)
    world.expect_break("the edit", counted=False)
    world.sim.script(Fault(401))
    failed = turn | {"id": problem["turn_id"]}
    new = regenerate(world, turn | {"id": regenerate(world, failed, 502)["turn_id"]})
    assert (said(world, session), stored(world, failed)["replaced_by"]) == (["Uno"], new["id"])


def test_a_failed_edit_is_not_regenerated_once_the_chat_has_gone_on(world):
    turn = world.turn(session := world.session(), "One")
    world.sim.script(Fault(401))
    failed = turn | {"id": regenerate(world, turn, 502, input="Uno")["turn_id"]}
    world.expect_break("the edit", counted=False)
    world.turn(session, "Two")

    assert regenerate(world, failed, 409)["code"] == "turn_not_in_history"
    assert said(world, session) == ["One", "Two"]


def held_regeneration(world, turn):
    """A regeneration whose reply stops after its first piece, and the gate that holds it."""
    world.sim.script(Reply("Once more.", chunks=2, gate=(gate := threading.Event())))
    path = f"/sessions/{turn['session_id']}/turns/{turn['id']}/regenerate"
    with world.http.stream("POST", path, json={"stream": True}) as response:
        (_, _, running), _ = islice(events(response.iter_lines()), 2)
    return running, gate


def test_a_running_regeneration_can_be_interrupted_by_its_own(world):
    running, _ = held_regeneration(world, world.turn(session := world.session(), "One"))
    world.sim.script(Reply("Better."))

    regenerate(world, running, on_busy="interrupt")

    assert [line["text"] for line in world.messages(session)] == ["One", "Better."]


@pytest.mark.store
def test_the_retry_of_a_failed_turn_gets_its_regeneration(world):
    path, body = f"/sessions/{(session := world.session())}/turns", {"input": "Pay."}
    world.sim.script(Fault(401))
    failed = ok(world.http.post(path, json=body, headers=key("k")), 502)
    running, gate = held_regeneration(world, {"session_id": session, "id": failed["turn_id"]})

    with world.http.stream("POST", path, json=body | {"stream": True}, headers=key("k")) as response:
        gate.set()
        *_, (_, _, joined) = events(response.iter_lines())
    later = ok(world.http.post(path, json=body, headers=key("k")))

    assert (joined["id"], later["id"], said(world, session)) == (running["id"], running["id"], ["Pay."])


@pytest.mark.store
def test_later_messages_are_removed_only_with_consent_and_staffs_never_by_a_browser(world):
    world.settings["api_keys"] = "acme:acme-key"
    world.http.headers["authorization"] = "Bearer acme-key"
    session = world.session()
    browser = {"authorization": f"Bearer {post(world, session, 'tokens', 201)['token']}"}
    first, second, third = (world.turn(session, words) for words in ("One", "Two", "Three"))
    before = world.messages(session)

    assert [regenerate(world, first, 409, who)["code"] for who in (None, browser)] == ["later_turns"] * 2
    assert (world.messages(session), len(world.sim.requests)) == (before, 3)
    assert len(ok(world.http.get(f"/sessions/{session}/turns"))["data"]) == 3

    post(world, session, "messages", 201, role="assistant", text="This is Kim.")
    assert regenerate(world, third, 409)["code"] == "later_turns"
    for body in ({}, {"discard_later": True}, {"input": "Dos"}):
        assert regenerate(world, second, 409, browser, **body)["code"] == "staff_message"

    world.expect_break("later turns are gone", 2, counted=False)
    regenerate(world, second, discard_later=True)
    regenerate(world, first, headers=browser, discard_later=True)
    assert said(world, session) == ["One"]


def test_a_queued_regeneration_sees_the_question_that_was_ahead_of_it(world):
    turn = world.turn(session := world.session(), "One")
    _, gate = hold_up(world, session, "Two")
    with world.http.stream(
        "POST", f"/sessions/{session}/turns/{turn['id']}/regenerate", json={"stream": True}
    ) as got:
        gate.set()
        *_, (_, _, new) = events(got.iter_lines())

    assert (new["error"]["code"], said(world, session)) == ("later_turns", ["One", "Two"])


@pytest.mark.store
def test_a_regenerated_turn_with_tool_rounds_is_stored_whole_and_once(world):
    Workshop(world)
    turn = world.turn(session := world.session(), "One")
    world.sim.script(calling("echo"), calling("echo"), Reply("Done."))

    new = regenerate(world, turn, headers=key("k"))

    assert regenerate(world, turn, headers=key("k"))["id"] == new["id"]
    assert [line["text"] for line in world.messages(session)] == ["One", *["", "echo ran."] * 2, "Done."]
    world.restart()
    assert world.turn(session, "Two")["cache"]["prefix"] == "extended"


def test_a_fork_regenerates_an_inherited_turn_and_its_parent_keeps_it(world):
    turn = world.turn(session := world.session(), "One")
    fork = post(world, session, "fork", 201)["id"]

    regenerate(world, turn | {"session_id": fork}, input="Uno")

    assert (said(world, fork), said(world, session)) == (["Uno"], ["One"])
    assert stored(world, turn)["replaced_by"] is None


@pytest.mark.parametrize("place", [0, 1])
def test_a_turn_that_did_not_record_its_start_goes_back_to_the_checkpoint_before(world, place):
    """As the first release stored its turns."""
    session, turns = world.session(), []
    for words in ("One", "Two"):
        post(world, session, "messages", 201, role="assistant", text=f"Before {words}")
        turns.append(world.turn(session, words))
    for turn_id, outcome in world.sql("SELECT id, outcome FROM turns"):
        released = json.dumps(json.loads(outcome) | {"start": None})
        world.sql("UPDATE turns SET outcome = :outcome WHERE id = :id", outcome=released, id=turn_id)
    original = world.sim.requests[place]
    world.expect_break("later turns are gone", 1 - place, counted=False)

    assert regenerate(world, turns[place], discard_later=True)["cache"]["cause"] is None
    assert world.last.body == original.body
