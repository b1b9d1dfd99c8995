"""Reasoning that a provider signs, and may bind to everything before it."""

import pytest

from app.simulator import Fault, Reply
from tests.support.scenes import THINKING, WEATHER, answer_briefly, calling, client_tool, post, results, talk
from tests.support.world import SOUL, ok

THOUGHT = b"The simulator is thinking."
REFUSALS = {
    "anthropic": Fault(400, "messages.1.content.0: Invalid `signature` in `thinking` block"),
    "openai": Fault(400, "The encrypted content could not be verified.", code="invalid_encrypted_content"),
}


@pytest.mark.parametrize("provider", REFUSALS)
def test_rejected_reasoning_gets_one_stored_repair_and_one_retry(world, provider):
    world.profile(kind=provider)
    session = world.session()
    world.sim.script(Reply("One.", reasoning="An old thought."), Reply("Two."))
    talk(world, session, 2)
    world.sim.responder = lambda request: REFUSALS[provider] if b"An old thought." in request.body else None

    world.expect_break("the repair's probe", purpose="probe", counted=False)
    world.expect_break("the repair")
    assert world.turn(session, "Again.")["cache"]["cause"] == "history_edit"
    assert world.metric("cache_breaks_total") == 1
    world.restart()
    world.turn(session, "And again.")
    carried = [b"An old thought." in r.body for r in world.sim.requests if r.purpose == "turn"]
    assert carried == [False, True, True, False, False]


@pytest.mark.parametrize("provider", REFUSALS)
def test_reasoning_that_is_rejected_only_once_is_kept(world, provider):
    world.profile(kind=provider)
    world.sim.script(Reply("One.", reasoning="An old thought."), REFUSALS[provider])
    assert talk(world, world.session(), 2)[-1]["cache"]["cause"] is None
    assert b"An old thought." in world.last.body


def test_a_first_turn_that_is_refused_for_earlier_reasoning_gets_the_error_without_probes(world):
    world.sim.script(REFUSALS["anthropic"])
    assert ok(world.post_turn(world.session(), "Hello."), 400)["code"] == "provider_rejected"
    assert len(world.sim.requests) == 1


@pytest.mark.parametrize(
    "cause", ["system_prompt_rebuild", "toolset_change", "model_switch", "compression", "cache_expired"]
)
def test_each_break_drops_bound_reasoning_once_and_is_never_refused(world, cause):
    world.profile(provider=THINKING)
    answer_briefly(world)
    session, wish = world.session(tools=[WEATHER]), {}
    talk(world, session, 6)
    assert world.last.body.count(THOUGHT) == 5

    if cause == "system_prompt_rebuild":
        world.write("SOUL.md", SOUL + "Be kind.")
        world.refresh()
    elif cause == "toolset_change":
        post(world, session, "tools/reload", tools=[client_tool("clock")])
    elif cause == "model_switch":
        wish = {"model": "claude-opus-5-5"}
    elif cause == "compression":
        post(world, session, "compact")
    else:
        world.clock.advance(400)
        wish = {"tools": [client_tool("clock")]}

    world.expect_break(cause)
    assert world.turn(session, "Go on.", **wish)["cache"]["cause"] == cause
    assert THOUGHT not in world.last.body
    world.restart()
    world.turn(session, "And on.")
    assert world.last.body.count(THOUGHT) == 1
    assert {request.status for request in world.sim.requests} == {200}


def test_a_break_in_an_open_round_leaves_a_history_that_is_accepted(world):
    world.profile(provider=THINKING)
    answer_briefly(world)
    session = world.session(tools=[WEATHER])
    talk(world, session)
    world.sim.script(calling("weather"))
    turn = world.turn(session, "Weather?")
    post(world, session, "compact")
    world.expect_break("the compaction")
    world.turn(session, tool_results=results(turn))
    assert {request.status for request in world.sim.requests} == {200}


def test_reasoning_that_is_not_bound_survives_a_break(world):
    world.profile(model="claude-opus-4-8", provider=THINKING)
    session = world.session()
    world.turn(session, "Hello.")
    post(world, session, "tools/reload", tools=[WEATHER])
    world.expect_break("the reload")
    world.turn(session, "Again.")
    assert THOUGHT in world.last.body


def test_a_repair_of_the_newest_reply_is_counted_although_the_request_extends(world):
    session = world.session()
    world.sim.script(Reply("One.", reasoning="A thought."))
    world.sim.responder = lambda request: REFUSALS["anthropic"] if b"A thought." in request.body else None
    cache = talk(world, session, 2)[-1]["cache"]
    assert (cache["prefix"], cache["cause"], cache["lost_tokens"]) == ("extended", "history_edit", 0)
