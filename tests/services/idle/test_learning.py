"""`keep_warm = "auto"` pings where the profile's own pauses say that it pays."""

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.edits import started
from tests.support.idle import AUTO, idle_profile, long_session, pause, purposes
from tests.support.scenes import WEATHER


def come_back_after(world, session, seconds, times=4):
    for _ in range(times):
        pause(world, seconds)
        world.turn(session, "Back again")


def test_without_evidence_nothing_is_sent(world):
    idle_profile(world, AUTO)
    long_session(world)
    assert pause(world, 1000) == []


@pytest.mark.store
@pytest.mark.parametrize(("seconds", "pings"), [(400, 1), (1000, 3)])
def test_it_sends_just_the_pings_that_the_usual_pause_needs(world, seconds, pings):
    idle_profile(world, AUTO)
    session = long_session(world, 2)
    come_back_after(world, session, seconds)

    assert purposes(pause(world, seconds)) == ["keep_warm"] * pings
    assert world.turn(session, "Back again")["cache"]["cause"] is None
    assert purposes(pause(world, 3000)) == ["keep_warm"] * pings


def test_pauses_too_long_to_bridge_get_no_pings(world):
    idle_profile(world, AUTO)
    come_back_after(world, long_session(world, 2), 4000)
    assert "keep_warm" not in purposes(world.sim.requests)


def test_sessions_that_never_came_back_count_against_pings(world):
    idle_profile(world, AUTO)
    session = long_session(world, 2)
    come_back_after(world, session, 1000)
    for number in range(20):
        started(world, f"A single question, number {number}")
    assert pause(world, 1000) == []


def test_a_wait_for_a_tool_is_learned_apart_from_a_wait_for_a_person(world):
    idle_profile(world, AUTO)
    session = long_session(world, 2, tools=[WEATHER])
    for number in range(4):
        world.sim.script(Reply(calls=[Call("weather", id=f"call_{number}")]))
        world.turn(session, "What is the weather?")
        sent = pause(world, 400)
        world.turn(session, tool_results=[{"id": f"call_{number}", "content": "Rain"}])
    assert purposes(sent) == ["keep_warm"]
    assert pause(world, 400) == []


def test_a_prompt_that_other_sessions_keep_warm_is_not_worth_a_ping(world):
    idle_profile(world, AUTO, soul="A long rule. " * 8000)
    sessions = [started(world) for _ in range(30)]
    for _ in range(2):
        assert pause(world, 400) == []
        for session in sessions:
            world.turn(session, "Hi")


@pytest.mark.parametrize("cap", [0, 2])
def test_keep_warm_pings_is_a_cap(world, cap):
    idle_profile(world, f"{AUTO}\nkeep_warm_pings = {cap}")
    session = long_session(world, 2)
    come_back_after(world, session, 400)
    come_back_after(world, session, 1000)
    assert len(pause(world, 3000)) == min(cap, 1)


@pytest.mark.store
def test_a_ping_that_reads_only_the_shared_prompt_is_the_sessions_last(world):
    idle_profile(world, "keep_warm_pings = 5")
    started(world)
    world.sim.script(Reply(usage={"input": 30_000, "cached": 20_000, "write": 10_000}))
    assert len(pause(world, 1000)) == world.metric("keep_warm_pings_total", result="wrote") == 1


def test_a_ping_that_writes_is_counted_and_is_the_sessions_last(world):
    idle_profile(world, "keep_warm_pings = 5")
    session = started(world)
    world.sim.script(Reply(usage={"input": 2000, "cached": 0, "write": 2000, "output": 0}))
    assert len(pause(world, 1000)) == 1
    world.turn(session, "Back again")
    assert pause(world, 1000) == []

    started(world)
    world.sim.script(Reply(), Fault(400))
    assert len(pause(world, 1000)) == 2
    counts = {
        result: world.metric("keep_warm_pings_total", result=result) for result in ("read", "wrote", "failed")
    }
    assert counts == {"read": 1, "wrote": 1, "failed": 1}
