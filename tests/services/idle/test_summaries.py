"""An idle summary is made while the cache is warm, and used only on a cold return."""

import threading

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.idle import VISIT, idle_profile, long_session, pause, purposes
from tests.support.scenes import WEATHER
from tests.support.world import ok, until

SUMMARY = "They went through eight parts."


def summarising(world, cache="", **options):
    idle_profile(world, cache, "[compaction]\nwhen_idle = 4000", **options)
    world.sim.responder = lambda request: Reply(SUMMARY) if request.purpose == "idle_summary" else None


@pytest.mark.store
def test_a_cold_return_gets_the_summary_and_its_break_is_the_expiry(world, kind):
    summarising(world, kind=kind)
    session = long_session(world)
    last, transcript = world.last, world.messages(session)

    [asked] = pause(world, 3000)
    assert asked.purpose == "idle_summary" and asked.cached_tokens > 0.97 * last.input_tokens
    assert world.messages(session) == transcript

    world.restart()
    world.expect_break("system")
    cache = world.turn(session, "Back again")["cache"]
    assert (cache["cause"], cache["also"]) == ("cache_expired", ["compression"])
    body = world.last.body.decode()
    assert SUMMARY in body and "Part 7" in body and "Part 0" not in body
    assert world.last.input_tokens < last.input_tokens * 0.6
    assert world.turn(session, "Go on")["cache"]["cause"] is None
    assert world.metric("cache_breaks_total") == 1


def test_a_warm_return_keeps_the_whole_history_and_outdates_the_summary(world):
    summarising(world)
    session = long_session(world)
    assert purposes(pause(world, 500)) == ["idle_summary"]
    assert world.turn(session, "Back again")["cache"]["cause"] is None

    world.clock.advance(3000)
    assert world.turn(session, "Back, much later")["cache"]["also"] == []
    assert b"Part 0" in world.last.body and SUMMARY.encode() not in world.last.body


def test_a_turn_neither_waits_for_a_summary_nor_is_touched_by_it(world):
    summarising(world)
    session, gate = long_session(world), threading.Event()
    world.sim.script(Reply(SUMMARY, gate=gate))
    world.clock.advance(VISIT)
    until(lambda: world.last.purpose == "idle_summary")
    assert world.turn(session, "Back again")["cache"]["cause"] is None
    gate.set()
    world.settle()
    assert world.sql("SELECT * FROM idle_summaries") == []
    assert world.turn(session, "Go on")["cache"]["cause"] is None


def test_a_tool_result_that_comes_late_follows_its_call(world, kind):
    summarising(world, kind=kind)
    session = long_session(world, tools=[WEATHER])
    world.sim.script(Reply(calls=[Call("weather", id="call_1")]))
    world.turn(session, "What is the weather?")
    pause(world, 3000)
    world.expect_break("system")
    cache = world.turn(session, tool_results=[{"id": "call_1", "content": "Rain"}])["cache"]
    assert (cache["cause"], cache["also"]) == ("cache_expired", ["compression"])
    assert world.last.body.count(b'"call_1"') == 2 and SUMMARY.encode() in world.last.body


def test_the_summary_comes_after_the_last_ping(world):
    summarising(world, "keep_warm_pings = 2")
    long_session(world)
    assert purposes(pause(world, 3000)) == ["keep_warm", "keep_warm", "idle_summary"]


def test_a_small_session_and_a_chat_whose_client_holds_the_history_get_none(world):
    summarising(world)
    long_session(world, 1)
    messages = [
        {"role": role, "content": "and so on " * 400} for role in ["user", "assistant"] * 4 + ["user"]
    ]
    ok(world.http.post("/v1/chat/completions", json={"model": "default", "messages": messages}))
    assert pause(world, 3000) == []


def test_a_summary_that_fails_changes_nothing(world):
    summarising(world)
    session = long_session(world)
    world.sim.script(Fault(400))
    assert len(pause(world, 3000)) == 1
    assert world.turn(session, "Back again")["cache"]["also"] == []
    assert b"Part 0" in world.last.body


def test_summaries_stop_where_sessions_do_not_come_back(world):
    summarising(world)
    made = []
    for _ in range(8):
        long_session(world, 5)
        made.append(len(pause(world, 1000)))
    assert made == [1, 1, 1, 1, 1, 0, 0, 0]


@pytest.mark.store
def test_erasing_a_session_erases_its_summary(world):
    summarising(world)
    session = long_session(world)
    pause(world, 300)
    assert len(world.sql("SELECT * FROM idle_summaries")) == 1
    ok(world.http.delete(f"/sessions/{session}"), 204)
    assert world.sql("SELECT * FROM idle_summaries") == []
