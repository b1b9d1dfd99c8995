"""A tool that ran stays in the history, and no regeneration runs it again. Approvals have their own tests."""

import json

import pytest

from app.simulator import Fault, Reply
from tests.support.faults import begin, finished, key, said
from tests.support.scenes import WEATHER, Workshop, calling, post, results, tool_lines, window
from tests.support.world import ok, until


@pytest.fixture
def workshop(world):
    return Workshop(world)


def regenerate(world, turn, status=200, headers=None, **body):
    path = f"/sessions/{turn['session_id']}/turns/{turn['id']}/regenerate"
    return ok(world.http.post(path, json=body, headers=headers), status)


def texts(world, session):
    return [line["text"] for line in world.messages(session)]


def with_a_tool(world, session, words="Pay."):
    world.sim.script(calling("echo"), Reply("Paid."))
    return world.turn(session, words)


@pytest.mark.store
def test_regenerating_starts_after_the_last_tool_that_ran(world, kind, workshop):
    session = world.session()
    world.sim.script(calling("echo"), calling("echo"), calling("absent"), Reply("Paid twice."))
    turn = world.turn(session, "Pay.")
    after_the_tools = world.sim.requests[2]
    world.expect_break("the round in which nothing ran is gone", counted=False)

    for answer in ("Better.", "Best."):
        world.sim.script(Reply(answer))
        new = regenerate(world, turn)
        assert (world.last.body, new["cache"]["cause"]) == (after_the_tools.body, None)
        assert texts(world, session) == ["Pay.", *["", "echo ran."] * 2, answer]

    regenerate(world, new)
    assert (world.last.body, workshop.ran) == (after_the_tools.body, ["echo"] * 2)
    assert world.turn(session, "Thanks.")["cache"]["prefix"] == "extended"


@pytest.mark.store
def test_only_the_application_can_edit_a_tool_out_of_the_history(world):
    world.settings["api_keys"] = "acme:acme-key"
    world.http.headers["authorization"] = "Bearer acme-key"
    workshop, session = Workshop(world), world.session()
    browser = {"authorization": f"Bearer {post(world, session, 'tokens', 201)['token']}"}
    first, paying = world.turn(session, "Hello."), with_a_tool(world, session)
    regenerate(world, paying)
    before = texts(world, session)

    for turn, body in (
        (paying, {"input": "No."}),
        (first, {"input": "Hi."}),
        (first, {"discard_later": True}),
    ):
        assert [regenerate(world, turn, 409, who, **body)["code"] for who in (None, browser)] == [
            "turn_has_effects"
        ] * 2
    assert (
        regenerate(world, paying, 403, browser, input="No.", discard_effects=True)["code"]
        == "token_not_allowed"
    )
    assert regenerate(world, first, 409, discard_effects=True)["code"] == "later_turns"
    assert texts(world, session) == before

    world.expect_break("the edit", counted=False)
    regenerate(world, paying, input="No.", discard_effects=True)
    assert (said(world, session), tool_lines(world, session), workshop.ran) == (
        ["Hello.", "No."],
        [],
        ["echo"],
    )


def test_a_later_question_can_go_while_the_tool_before_it_stays(world, workshop):
    turn = with_a_tool(world, session := world.session())
    world.turn(session, "And then?")
    world.sim.script(Reply("Paid, indeed."))
    world.expect_break("the later turn is gone", counted=False)

    regenerate(world, turn, discard_later=True)

    assert texts(world, session) == ["Pay.", "", "echo ran.", "Paid, indeed."]


def test_a_round_with_the_clients_result_is_kept_whole(world, kind, workshop):
    world.sim.script(calling("weather", "echo"))
    asked = world.turn(session := world.session(tools=[WEATHER]), "Go.")
    answered, original = world.turn(session, tool_results=results(asked, "Rain.")), world.last

    for turn in (answered, asked):
        regenerate(world, turn)
        assert world.last.body == original.body
        assert texts(world, session)[:-1] == ["Go.", "", "echo ran.", "Rain."]


@pytest.mark.store
def test_a_regeneration_that_fails_after_a_tool_has_it_on_record_and_spends_its_key(world, workshop):
    turn = world.turn(session := world.session(), "Pay.")
    world.sim.script(calling("echo"), Fault(401))

    failed, retried = regenerate(world, turn, 502, key("k")), regenerate(world, turn, 422, key("k"))

    assert (failed["committed"], retried["code"]) == (True, "idempotency_key_spent")
    assert texts(world, session) == ["Pay.", "", "echo ran."]
    regenerate(world, turn | {"id": retried["turn_id"]})
    assert (world.last.last_text, workshop.ran) == ("echo ran.", ["echo"])


@pytest.mark.store
def test_a_call_whose_replica_died_counts_as_having_run(world, workshop):
    world.sim.script(calling("slow"))
    address = begin(world, session := world.session(), "Pay.")
    until(lambda: workshop.ran)
    world.sql("DELETE FROM holds")
    world.sql("UPDATE sessions SET fence = 0")
    workshop.released.set()
    turn = finished(world, address)
    assert (turn["error"]["code"], tool_lines(world, session)) == ("lease_lost", [])

    assert regenerate(world, turn, 409, input="No.")["code"] == "turn_has_effects"
    regenerate(world, turn)

    assert "outcome is unknown" in world.last.last_text and workshop.ran == ["slow"]
    assert [line["role"] for line in world.messages(session)] == ["user", "assistant", "tool", "assistant"]


def test_a_tool_stays_when_its_round_was_compacted_within_the_turn(world):
    window(world, 100_000)
    workshop, session = Workshop(world), world.session()
    world.sim.script(calling("echo"), calling("absent"), Fault(413))
    world.sim.responder = lambda request: Reply("Brief.")
    world.expect_break("the compaction")
    turn = world.turn(session, "Pay. " + "word " * 2000)
    assert b"echo ran." not in world.last.body
    world.expect_break("the compaction is gone", counted=False)

    regenerate(world, turn)

    assert (world.last.last_text, workshop.ran) == ("echo ran.", ["echo"])
    assert texts(world, session)[1:] == ["", "echo ran.", "Brief."]


def test_a_tool_that_an_earlier_release_ran_is_known_by_its_name(world, workshop):
    turn = with_a_tool(world, session := world.session())
    for number, stored in world.sql("SELECT number, said FROM messages"):
        released = json.dumps({name: value for name, value in json.loads(stored).items() if name != "effect"})
        world.sql("UPDATE messages SET said = :said WHERE number = :number", said=released, number=number)

    assert regenerate(world, turn, 409, input="No.")["code"] == "turn_has_effects"
    regenerate(world, turn)
    assert texts(world, session)[:3] == ["Pay.", "", "echo ran."]


def test_a_fork_and_an_export_keep_the_tool_once(world, workshop):
    world.sim.script(calling("echo"), Fault(401))
    failed = ok(world.post_turn(session := world.session(), "Pay."), 502)
    fork = post(world, session, "fork", 201)["id"]
    copy = ok(
        world.http.post("/sessions/import", json=ok(world.http.get(f"/sessions/{session}/export"))), 201
    )

    regenerate(world, {"session_id": fork, "id": failed["turn_id"]})
    world.turn(copy["id"], "Well?")

    assert [[line["text"] for line in tool_lines(world, each)] for each in (fork, copy["id"])] == [
        ["echo ran."]
    ] * 2
    assert workshop.ran == ["echo"]
