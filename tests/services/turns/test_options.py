import pytest

from app.simulator import Fault, Reply
from tests.support.scenes import WEATHER, Workshop, calling
from tests.support.world import ok

SCHEMA = {
    "type": "object",
    "properties": {"verdict": {"type": "string"}},
    "required": ["verdict"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}


def test_sampling_lasts_one_turn_and_breaks_nothing(world):
    world.profile(kind="openai-compatible")
    world.turn(session := world.session(), "One")
    sampling = {"temperature": 0.2, "top_p": 0.9, "seed": 7, "stop": ["END"]}
    spelt_out = {"tool_choice": "auto", "response_format": {"type": "text"}}

    turn = world.turn(session, "Two", options=sampling | spelt_out | {"max_output_tokens": 50})

    assert (sampling | {"max_tokens": 50}).items() <= world.last.json.items()
    assert turn["cache"]["cause"] is None
    world.turn(session, "Three")
    assert sampling.keys().isdisjoint(world.last.json)


def test_a_response_format_counts_its_break_and_does_not_stick(world, kind):
    world.turn(session := world.session(), "One")
    world.expect_break("to the format, and back", 2)
    world.sim.script(*[Reply('{"verdict": "yes"}')] * 2)

    causes = [
        world.turn(session, "Judge", options={"response_format": FORMAT})["cache"]["cause"] for _ in "12"
    ]
    assert b'"required":["verdict"]' in world.last.body
    causes.append(world.turn(session, "Thanks")["cache"]["cause"])

    assert b'"required":["verdict"]' not in world.last.body
    assert causes == ["settings_change", None, "settings_change"]


def test_a_chat_completions_format_does_not_stick_to_a_native_turn(world):
    session = world.session()
    body = {"model": "default", "messages": [{"role": "user", "content": "Judge"}], "response_format": FORMAT}
    world.sim.script(Reply('{"verdict": "yes"}'))
    ok(world.http.post("/v1/chat/completions", json=body, headers={"x-session-id": session}))
    world.expect_break("the format ends")

    assert world.turn(session, "Thanks")["cache"]["cause"] == "settings_change"
    assert "output_config" not in world.last.json


def test_a_forced_call_of_a_server_tool_is_made_once(world):
    world.profile(kind="openai")
    workshop, session = Workshop(world), world.session()
    world.sim.responder = lambda request: (
        calling("echo") if request.json.get("tool_choice") else Reply("Done.")
    )
    world.expect_break("the demand is lifted")

    turn = world.turn(session, "Go.", options={"tool_choice": "required"})

    assert (turn["text"], workshop.ran, turn["cache"]["cause"]) == ("Done.", ["echo"], "settings_change")


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"temperature": 0.5},
        {"temperature": 3},
        {"reasoning_effort": "enormous"},
        {"response_format": {"type": "json_object"}},
        {"response_format": {"type": "json_schema"}},
        {"top_k": 5},
    ],
    ids=str,
)
def test_an_option_that_cannot_be_carried_is_refused_by_name_and_leaves_no_trace(world, options):
    session = world.session()
    assert f"options.{min(options)}" in ok(world.post_turn(session, "Hi", options=options), 422)["detail"]
    assert (ok(world.http.get(f"/sessions/{session}/turns"))["data"], world.sim.requests) == ([], [])


def test_a_demand_for_a_tool_that_the_session_lacks_is_refused(world):
    world.profile(kind="openai")
    world.turn(session := world.session(tools=[WEATHER]), "One")
    choice = {"type": "function", "function": {"name": "refund"}}

    assert (
        ok(world.post_turn(session, "Go", options={"tool_choice": choice}), 422)["param"]
        == "options.tool_choice"
    )
    assert world.turn(session, "Two")["cache"]["cause"] is None


def test_an_option_that_the_provider_refuses_is_named_and_changes_nothing(world):
    world.profile(kind="openai-compatible")
    world.turn(session := world.session(), "One")
    refusal = Fault(400, "Unsupported parameter: 'reasoning_effort'.")
    world.sim.responder = lambda request: refusal if "reasoning_effort" in request.json else None
    world.expect_break("the refused request", counted=False)

    problem = ok(world.post_turn(session, "Two", options={"reasoning_effort": "high"}), 400)

    assert problem["param"] == "options.reasoning_effort"
    assert world.turn(session, "Two")["cache"] == world.turn(session, "Three")["cache"]
