"""Whatever a provider calls a whole reply is one, and only a reply that ended well runs its tools."""

import pytest

from app.simulator import Call, Reply
from tests.support.scenes import WEATHER, Workshop, calling, results
from tests.support.world import ok

CUT = Call("echo", '{"text": "unfini')


@pytest.mark.parametrize(
    ("reply", "stop"),
    [(Reply(" \n"), "end"), (Reply("", reasoning="Hmm.", stop="length"), "length")],
    ids=["blank", "only thought"],
)
def test_a_reply_without_text_completes_the_turn_and_keeps_the_tool_result(world, kind, reply, stop):
    session = world.session(tools=[WEATHER])
    world.sim.script(calling("weather"), reply)
    turn = world.turn(session, tool_results=results(world.turn(session, "Weather?"), "Hail."))

    assert (turn["status"], turn["text"], turn["stop_reason"]) == ("completed", "", stop)
    assert len(world.sim.requests) == 2 and turn["usage"]["input_tokens"]
    assert world.turn(session, "And?")["cache"]["cause"] is None
    assert b"Hail." in world.last.body


def test_a_reply_that_went_wrong_runs_no_tool(world, kind):
    workshop, session = Workshop(world), world.session(tools=[WEATHER])
    reasons = {"schema_enforcement_failed": "invalid_output", "novel": "other", "refusal": "refusal"}
    for sent, shown in reasons.items():
        world.sim.script(Reply("So far.", calls=[Call("echo"), Call("weather")], stop=sent))
        turn = world.turn(session, "Go.", stream=sent == "novel")
        assert (turn["status"], turn["stop_reason"], turn["tool_calls"]) == ("completed", shown, [])
        assert turn["text"] == "So far."
    assert workshop.ran == [] and len(world.sim.requests) == 3


@pytest.mark.parametrize("in_result", [False, True], ids=["message", "tool result"])
def test_what_was_refused_stays_in_the_transcript_and_is_not_sent_again(world, kind, in_result):
    world.sim.responder = lambda request: Reply(
        "" if b"Forbidden" in request.body else "Yes.",
        stop=("refusal" if b"Forbidden" in request.body else None),
    )
    session = world.session(tools=[WEATHER])
    world.sim.script(calling("weather") if in_result else Reply("Hello."))
    first = world.turn(session, "Kept.")
    given = {"tool_results": results(first, "Forbidden")} if in_result else {"input": "Forbidden"}
    assert world.turn(session, **given)["stop_reason"] == "refusal"

    world.restart()
    after = world.turn(session, "Something else.")
    assert (after["text"], after["cache"]["cause"], after["cache"]["also"]) == ("Yes.", "history_edit", [])
    assert b"Kept." in world.last.body and len(world.sim.requests) == 3
    assert "Forbidden" in [message["text"] for message in world.messages(session)]
    assert world.turn(session, "More.")["cache"]["cause"] is None


@pytest.mark.parametrize("stop", [None, "refusal"])
def test_a_chat_client_that_sends_an_empty_reply_back_stays_in_its_session(world, kind, stop):
    messages, sessions = [], set()
    world.sim.script(Reply("Hello."), Reply("", stop=stop), Reply("", stop=stop))
    for text in ("Hi.", "Forbidden", "Forbidden too", "Something else.", "More."):
        messages.append({"role": "user", "content": text})
        response = world.http.post("/v1/chat/completions", json={"model": "default", "messages": messages})
        messages.append(ok(response)["choices"][0]["message"])
        sessions.add(response.headers["x-session-id"])
    assert len(sessions) == 1
    assert (b"Forbidden" in world.last.body) == (stop is None)


def test_an_empty_reply_that_no_model_gave_is_left_out(world):
    def ask(*texts):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        response = world.http.post("/v1/chat/completions", json={"model": "default", "messages": messages})
        return response.headers["x-session-id"]

    world.sim.script(Reply("Hello."))
    assert ask("Hi.") == ask("Hi.", "Hello.", "This one failed.", "", "Again.")
    assert b"(empty)" not in world.last.body


def test_a_paused_reply_is_sent_back_and_goes_on(world):
    session = world.session()
    world.sim.script(Reply("First.", stop="pause_turn"), Reply("", stop="pause_turn"), Reply("Second."))
    turn = world.turn(session, "Search.")

    assert (turn["text"], turn["stop_reason"]) == ("First.\n\nSecond.", "end")
    assert [(r.messages[-1]["role"], r.last_text) for r in world.sim.requests[1:]] == [
        ("assistant", "First.")
    ] * 2
    assert world.turn(session, "Thanks.")["cache"]["cause"] is None


def test_pauses_count_as_steps(world):
    world.profile(toml="max_steps = 2")
    world.sim.responder = lambda request: Reply("Still at it.", stop="pause_turn")
    assert world.turn(world.session(), "Search.")["stop_reason"] == "step_limit"
    assert len(world.sim.requests) == 2


def test_arguments_that_are_cut_off_end_the_turn_after_one_call(world, kind):
    workshop, session = Workshop(world), world.session()
    world.sim.script(Reply(calls=[Call("echo"), CUT], stop="length"))
    turn = world.turn(session, "Write it all.", stream=True)

    assert (turn["status"], turn["stop_reason"], len(world.sim.requests)) == ("completed", "length", 1)
    world.turn(session, "Less, then.")
    assert workshop.ran == [] and world.last.body.count(b"cut off by the output limit") == 2


def test_null_arguments_are_none(world, kind):
    world.sim.script(Reply(calls=[Call("weather", "null")]))
    [call] = world.turn(world.session(tools=[WEATHER]), "Weather?")["tool_calls"]
    assert call["arguments"] == "{}"


def test_three_useless_replies_in_a_row_end_the_turn(world):
    workshop = Workshop(world)
    useless = [Reply(calls=[Call("echo", "[]")]), calling("missing")]
    world.sim.script(*useless, calling("echo"), *useless, *useless)

    assert world.turn(world.session(), "Go.")["stop_reason"] == "step_limit"
    assert (workshop.ran, len(world.sim.requests)) == (["echo"], 6)


def test_the_providers_own_cost_is_booked_and_the_saving_is_at_list_prices(world, monkeypatch):
    world.profile(kind="openrouter", toml="[prices]\ninput = 10\ncached = 1\noutput = 0")
    usage = {"prompt_tokens": 1000, "completion_tokens": 5, "cached_tokens": 1000, "cost": 0.25}
    monkeypatch.setattr("app.simulator.openai.chat_reply._usage", lambda *_: usage)

    assert world.turn(world.session(), "Hello.")["usage"]["cost_usd"] == 0.25
    total = ok(world.http.get("/usage"))["total"]
    assert (total["cost_usd"], total["saved_usd"]) == (0.25, pytest.approx(0.009))
