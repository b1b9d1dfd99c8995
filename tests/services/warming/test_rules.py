"""When a warming is sent, what it holds, and what it costs."""

import pytest

from app.simulator import Reply
from tests.support.parity import divergence
from tests.support.scenes import WEATHER, calling, filler, results, talk, window
from tests.support.world import KINDS, SOUL, ok

HOUR = 3600


def reason(world, session, **body):
    """Return why a warming did nothing, having checked that it called no one."""
    before = len(world.sim.requests)
    answer = world.warm(session, **body)
    assert (answer["warmed"], answer["cache"], len(world.sim.requests)) == (False, None, before)
    return answer["reason"]


def first_turn(world, name):
    return world.session(profile=name)


def after_a_pause(world, name):
    talk(world, session := world.session(profile=name), 2)
    world.clock.advance(2 * HOUR)
    return session


def after_a_refresh(world, name):
    talk(world, session := world.session(profile=name), 2)
    world.write("SOUL.md", f"Changed for {session}.\n{SOUL}", name)
    world.refresh(profile=name)
    return session


def due_to_compact(world, name):
    talk(world, session := world.session(profile=name), 5, 300)
    return session


NEXT = filler("Go on.", 400)
STORIES = {
    first_turn: None,
    after_a_pause: "cache_expired",
    after_a_refresh: "system_prompt_rebuild",
    due_to_compact: "compression",
}


def told(world, story, *, warms):
    """Return the requests for one turn at the story's end, and the causes that the ledger gave them."""
    world.sim.evict()
    session = story(world, "default")
    if story is after_a_pause:
        world.sim.evict()
    start, history = len(world.sim.requests), world.messages(session)
    if warms:
        assert world.warm(session, input=NEXT)["warmed"]
        assert reason(world, session, input=NEXT) == "already_warm"
        assert world.messages(session) == history
    world.turn(session, NEXT)
    causes = world.sql("SELECT cause FROM calls WHERE session_id = :id AND cause IS NOT NULL", id=session)
    return world.sim.requests[start:], [cause for (cause,) in causes]


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
def test_a_warmed_turn_is_the_same_turn_with_one_break_and_costs_at_most_one_read_more(world, kind):
    window(world, 5000, kind=kind, toml="turn_clock = false")
    for story, cause in STORIES.items():
        (plain, plain_causes), (warmed, causes) = (told(world, story, warms=each) for each in (False, True))
        turn = warmed[-1]
        assert causes == plain_causes == [cause] * bool(cause)
        assert (turn.input_tokens, len(turn.messages)) == (plain[-1].input_tokens, len(plain[-1].messages))
        assert (warmed[-2].purpose, warmed[-2].output_tokens) == ("warm", 0)
        assert turn.cached_tokens == warmed[-2].cached_tokens + warmed[-2].cache_write_tokens > 1700
        more = sum(each.cost_usd for each in warmed) - sum(each.cost_usd for each in plain)
        assert 0 < more <= turn.input_tokens * 0.1e-6, "both models read a million tokens for $0.10"
    world.expect_break("the refresh and the compaction", 2)
    world.expect_break("the same, when warmed", 2, purpose="warm")


@pytest.mark.parametrize("kind", KINDS)
def test_a_first_warming_has_no_input_but_a_placeholder_where_the_format_needs_one(world, kind):
    world.profile(kind=kind)
    answer = world.warm(session := world.session())
    warming = world.last
    assert (answer["usage"]["input_tokens"], answer["cache"]["prefix"]) == (warming.input_tokens, "new")
    assert warming.last_text == ("" if kind == "openai" else ".")
    assert warming.json.get("max_tokens") == {"anthropic": 0, "openai-compatible": 1}.get(kind)

    turn = world.turn(session, "Hello")
    assert divergence(warming, world.last) is None and len(world.last.messages) == 1
    assert turn["cache"]["prefix"] == "extended"
    assert world.sql("SELECT purpose, turn_id FROM calls ORDER BY id") == [
        ("warm", turn["id"]),
        ("turn", turn["id"]),
    ]


def test_a_self_hosted_server_gets_a_try_after_a_pause_and_reads_the_last_reply_too(world):
    world.profile(kind="openai-compatible")
    world.turn(session := world.session(), filler("Echo this.", 600))
    world.sim.evict()
    world.clock.advance(30)
    assert reason(world, session) == "already_warm"
    world.clock.advance(60)
    assert world.warm(session)["cache"]["cause"] == "provider_reported_miss"
    assert [message["role"] for message in world.last.messages] == ["user", "assistant", "user"]
    turn = world.turn(session, "Go on.")
    assert turn["cache"]["cause"] is None
    assert turn["usage"]["input_tokens"] - turn["usage"]["cached_tokens"] < 50


def test_it_says_why_it_does_nothing(world):
    budget = 'extra = { thinking = { type = "enabled", budget_tokens = 2000 } }'
    profiles = {
        "too_small": {"soul": "Be brief."},
        "buys_reply": {"model": "claude-sonnet-4-5", "provider": budget},
        "runs_tool": {"kind": "openrouter", "model": "anthropic/claude-sonnet-5.5:online"},
        "unknown_cache": {"kind": "openrouter", "model": "someone/new-model"},
    }
    for name, profile in profiles.items():
        world.profile(name, **profile)
        session = world.session(profile=name)
        assert reason(world, session) == reason(world, session) == name
        world.turn(session, "Hello")
        world.clock.advance(HOUR)
        assert reason(world, session) == name
        assert world.metric("warmings_total", result=name) == 3

    world.profile("blocks", kind="openai", model="gpt-5.5")
    assert reason(world, world.session(profile="blocks")) == "too_small"
    world.profile("whole", kind="deepseek")
    session = world.session(profile="whole")
    assert reason(world, session) == "unknown_cache"
    world.turn(session, "Hello")
    world.clock.advance(2 * HOUR)
    assert world.warm(session)["warmed"]

    world.sim.script(calling("weather"))
    asked = world.turn(session := world.session(tools=[WEATHER]), "Is it raining?")
    world.write("SOUL.md", f"Changed.\n{SOUL}")
    world.refresh()
    assert reason(world, session) == "awaits_tools"
    assert world.turn(session, tool_results=results(asked))["cache"]["cause"] is None


def test_asking_all_day_keeps_no_session_warm_and_a_turn_or_a_refresh_ends_the_wait(world):
    world.turn(session := world.session(), "Hello")
    began = world.clock.now
    for minutes in (4, 2, 6, 8, 2, 20, 11, 55, 6, 115, 6):
        world.clock.advance(60 * minutes)
        world.warm(session)
    assert [round((each.at - began) / 60) for each in world.sim.requests[1:]] == [6, 22, 53, 114, 235]
    world.clock.advance(HOUR)
    assert reason(world, session) == "too_soon"

    world.write("SOUL.md", f"Changed.\n{SOUL}")
    world.refresh()
    assert world.warm(session)["warmed"]
    world.expect_break("the refresh", purpose="warm")
    world.clock.advance(HOUR)
    late = world.turn(session, "Back again.")
    assert world.sql("SELECT purpose FROM calls WHERE turn_id = :id", id=late["id"]) == [("turn",)]
    world.clock.advance(HOUR)
    assert world.warm(session)["warmed"]


def test_a_refresh_that_waits_for_a_cold_cache_is_taken_by_a_cold_warming_and_not_after_it(world):
    world.turn(session := world.session(), "Hello")
    for word in ("First", "Second"):
        world.write("SOUL.md", f"{word}.\n{SOUL}")
        world.refresh(mode="when_cold")
        assert reason(world, session) == "already_warm"
        if word == "First":
            world.clock.advance(HOUR)
            assert world.warm(session)["cache"]["also"] == ["system_prompt_rebuild"]
    assert world.turn(session, "Go on.")["cache"]["cause"] is None
    assert world.last.system_text.startswith("First.")
    world.expect_break("the first refresh", purpose="warm")


def test_a_turn_gets_the_tools_that_it_would_have_got_unwarmed(world):
    fresh, cold, told_ahead = (world.session() for _ in range(3))
    world.turn(cold, "Hello")
    world.clock.advance(HOUR)
    for session in (fresh, cold):
        assert world.warm(session)["warmed"]
        assert world.turn(session, "Is it raining?", tools=[WEATHER])["cache"]["cause"] == "toolset_change"
        assert "weather" in world.last.tool_names
    world.expect_break("tools that the warming was not told of", 2)

    coming = {"tools": [WEATHER], "model": "claude-opus-5-5", "options": {"reasoning_effort": "low"}}
    assert world.warm(told_ahead, **coming)["warmed"]
    assert world.turn(told_ahead, "Is it raining?", **coming)["usage"]["cached_tokens"] > 1700


def test_a_first_prompt_that_no_turn_used_lapses_with_its_cache(world):
    world.warm(session := world.session())
    world.write("SOUL.md", f"Changed.\n{SOUL}")
    world.refresh(mode="new_sessions")
    world.clock.advance(HOUR)
    assert world.turn(session, "Hello")["cache"]["prefix"] == "new"
    assert world.last.system_text.startswith("Changed.")
    world.expect_break("a prompt that nobody used", counted=False)


def test_a_first_turn_gets_the_prompt_that_it_would_have_had_unwarmed(world):
    for mode in ("an edit alone", "new_sessions", "when_cold", "append", "next_turn"):
        world.warm(session := world.session())
        world.write("SOUL.md", f"After {mode}.\n{SOUL}")
        if mode != "an edit alone":
            world.refresh(mode=mode)
        cache = world.turn(session, "Hello")["cache"]
        assert world.last.system_text.startswith(f"After {mode}.")
        assert cache["prefix"] == ("changed" if mode == "next_turn" else "new")
        world.expect_break(mode, counted=mode == "next_turn")
    assert world.metric("warmings_followed_total") == 0


def test_a_key_warms_the_session_that_its_next_turn_goes_to(world):
    world.profile(toml='[reset]\nidle = "1h"')
    body = {"key": "chat-7", "instructions": "Call me Sam.", "user": "sam"}
    sessions = []
    for _ in range(2):
        warmed = ok(world.http.post("/warm", json=body))
        assert "Call me Sam." in world.last.system_text
        turn = ok(world.http.post("/turns", json=body | {"input": "Hello"}))
        assert (turn["session_id"], turn["cache"]["prefix"]) == (warmed["session_id"], "extended")
        sessions.append(turn["session_id"])
        world.clock.advance(2 * HOUR)
    assert sessions[0] != sessions[1] and "was reset" in world.last.last_text

    world.sim.script(calling("weather"))
    asked = ok(world.http.post("/turns", json={"key": "tools", "input": "Rain?", "tools": [WEATHER]}))
    world.clock.advance(2 * HOUR)
    assert ok(world.http.post("/warm", json={"key": "tools"}))["reason"] == "awaits_tools"
    ok(world.http.post("/turns", json={"key": "tools", "tool_results": results(asked)}))


def test_a_keys_first_turn_decides_whose_session_it_is_whatever_was_warmed(world):
    cases = [
        ({"user": "sam"}, {"user": "sam", "metadata": {"plan": "free"}}, True),
        ({}, {"user": "sam"}, False),
        ({"user": "ann"}, {}, False),
        ({}, {"instructions": "Call me Sam."}, False),
    ]
    for number, (warming, said, is_kept) in enumerate(cases):
        warmed = ok(world.http.post("/warm", json={"key": f"chat-{number}", **warming}))
        turn = ok(world.http.post("/turns", json={"key": f"chat-{number}", "input": "Hello", **said}))
        session = ok(world.http.get(f"/sessions/{turn['session_id']}"))
        assert (session["id"] == warmed["session_id"]) == is_kept
        assert (session["user"], session["metadata"]) == (said.get("user"), said.get("metadata", {}))
    assert "Call me Sam." in world.last.system_text
    assert len(ok(world.http.get("/sessions"))["data"]) == len(cases)


def test_a_refresh_counts_once_at_the_sessions_own_endpoint_although_no_usage_is_reported(world):
    other, other_url = world.provider()
    world.profile(kind="openai-compatible", url=[f"{world.sim_url}/v1", f"{other_url}/v1"])
    world.sim.responder = other.responder = lambda _: Reply("Noted.", usage=False)
    sessions = [world.session() for _ in range(4)]
    for session in sessions:
        world.turn(session, "Hello")
    world.write("SOUL.md", f"Changed.\n{SOUL}")
    world.refresh()
    for session in sessions:
        assert world.warm(session)["cache"]["cause"] == "system_prompt_rebuild"
        assert world.turn(session, "Go on.")["cache"]["cause"] is None
    assert world.metric("cache_breaks_total") == len(sessions)
    here, there = ({each.session_id for each in sim.requests} for sim in (world.sim, other))
    assert here.isdisjoint(there)
    world.expect_break("the refresh", len(sessions), purpose="warm")


def test_the_reported_saving_is_the_turns_uncached_price_less_the_whole_bill(world):
    session = world.session()
    for followed in (True, True, False):
        assert world.warm(session)["warmed"]
        talk(world, session, 2 * followed)
        world.clock.advance(HOUR)
    bill = sum(each.cost_usd for each in world.sim.requests)
    turns = [each for each in world.sim.requests if each.purpose == "turn"]
    uncached = sum(2 * each.input_tokens + 10 * each.output_tokens for each in turns) / 1e6
    total = ok(world.http.get("/usage"))["total"]
    assert (total["cost_usd"], total["saved_usd"]) == pytest.approx((bill, uncached - bill))
