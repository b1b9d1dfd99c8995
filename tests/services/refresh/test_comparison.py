"""The versions side by side, over the turns since an epoch."""

import pytest

from app.simulator import Fault, Reply
from tests.support.edits import PRICES, edit, progress, started
from tests.support.world import ok


def figures(turns):
    usage = {name: sum(turn["usage"][name] for turn in turns) for name in turns[0]["usage"]}
    times = sorted(turn["timing"]["total_ms"] for turn in turns)
    return {
        "latency_p50_ms": times[(len(times) - 1) // 2],
        "latency_p95_ms": times[-1],
        "hit_rate": usage["cached_tokens"] / usage["input_tokens"],
        "cost_per_turn_usd": usage["cost_usd"] / len(turns),
    }


@pytest.mark.store
def test_each_version_has_the_figures_of_its_own_turns_since_the_epoch(world, monkeypatch):
    monkeypatch.setattr("app.services.turns.stopwatch.perf_counter", world.clock)
    world.profile(toml=PRICES)
    world.profile("other")
    stays, moves = started(world), started(world)
    world.sim.script(Fault(400))
    world.post_turn(stays, "Fails before the epoch")
    edit(world)
    report = world.refresh(mode="new_sessions")
    assert [row["turns"] for row in progress(world, report)["comparison"]] == [0, 0]

    old = [world.turn(session, "Again") for session in (stays, stays, moves)]
    world.refresh(session_id=moves)
    world.sim.script(Fault(400))
    world.post_turn(moves, "Fails on the new version")
    world.expect_break("the refresh")
    seconds = iter([3, 1, 2])
    world.sim.responder = lambda request: world.clock.advance(next(seconds)) or Reply("Slowly.")
    new = [world.turn(moves, "Again") for _ in range(2)]
    started(world, profile="other")
    for turn, score in zip(new, (1, -0.5), strict=True):
        feedback = f"/sessions/{moves}/turns/{turn['id']}/feedback"
        world.http.post(feedback, json={"score": score}).raise_for_status()

    canary, previous = progress(world, report)["comparison"]
    counts = {"sessions": 1, "turns": 3, "failed_turns": 1, "scored_turns": 2, "mean_score": 0.25}
    assert canary == pytest.approx({"version": report["version"], **counts, **figures(new)})
    counts = {"sessions": 2, "turns": 3, "failed_turns": 0, "scored_turns": 0, "mean_score": None}
    assert previous == pytest.approx({"version": report["previous_version"], **counts, **figures(old)})


@pytest.mark.store
def test_a_new_chat_that_fails_counts_although_its_session_is_withdrawn(world):
    started(world)
    edit(world)
    report = world.refresh()
    world.sim.script(Fault(400))
    chat = {"model": "default", "messages": [{"role": "user", "content": "Hello"}]}
    assert world.http.post("/v1/chat/completions", json=chat).is_error
    assert len(ok(world.http.get("/sessions"))["data"]) == 1

    canary, _ = progress(world, report)["comparison"]
    assert (canary["sessions"], canary["turns"], canary["failed_turns"]) == (1, 1, 1)
    assert (canary["latency_p50_ms"], canary["hit_rate"], canary["cost_per_turn_usd"]) == (None, None, None)


def test_a_model_without_a_price_has_no_cost(world):
    world.profile(kind="openai-compatible")
    session = started(world)
    report = world.refresh(session_id=session)
    world.turn(session, "Again")
    started(world)
    [row] = progress(world, report)["comparison"]
    assert (row["turns"], row["cost_per_turn_usd"]) == (1, None)
