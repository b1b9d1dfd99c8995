"""The versions side by side, over the turns since an epoch."""

import pytest

from app.simulator import Fault, Reply
from app.store import comparison, epochs
from tests.support.edits import EXPIRED, NEW_RULE, PRICES, edit, progress, started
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


def units(world, *reports, basis="base"):
    """Return the guard's sums for the rollout whose steps these refreshes are, stable's first."""

    def read(tx):
        return comparison.by_unit(tx, [epochs.find(tx, report["epoch"]) for report in reports], basis)

    found = world.run(world.services.database.read(read))
    return sorted(found, key=lambda unit: (unit.candidate, unit.step, unit.turns, unit.failed))


@pytest.mark.store
def test_a_unit_is_a_user_or_a_lineage_in_one_step(world):
    alone = started(world)
    edit(world)
    first = world.refresh()
    world.expect_break("the refresh")
    scored = world.turn(alone, "Again")
    ok(world.http.post(f"/sessions/{alone}/turns/{scored['id']}/feedback", json={"score": -0.5}))
    world.turn(ok(world.http.post(f"/sessions/{alone}/fork"), 201)["id"], "On a fork")
    for text in ("One", "Two", "Three"):
        started(world, text, user="ann")
    second = world.refresh()
    started(world, user="ann")
    chat = {"model": "default", "user": "bob", "messages": [{"role": "user", "content": "Hello"}]}
    for _ in range(2):
        world.sim.script(Fault(400))
        assert world.http.post("/v1/chat/completions", json=chat).is_error

    found = [(u.step, u.turns, u.failed, u.scored, u.score) for u in units(world, first, second)]
    assert found == [(0, 2, 0, 1, -0.5), (0, 3, 0, 0, 0), (1, 1, 0, 0, 0), (1, 2, 2, 0, 0)]


def test_the_fallback_and_a_regenerated_failure_count_against_a_version_and_a_spent_budget_does_not(world):
    world.profile(toml='[fallback]\nmodel = "claude-opus-5-5"\n[budget]\nsession_usd = 0.05')
    started(world)
    edit(world)
    report, session = world.refresh(), world.session()
    world.sim.script(Fault(400))
    failed = world.post_turn(session, "Refused").json()["turn_id"]
    ok(world.http.post(f"/sessions/{session}/turns/{failed}/regenerate"))
    world.expect_break("the move to the fallback")
    world.sim.script(*[Fault(529)] * 3)
    for text in ("Falls back", "Stays there and spends the budget. " * 1500):
        assert world.turn(session, text)["model"] == "claude-opus-5-5"
    assert world.post_turn(session, "Too late").status_code == 402

    [unit], (row, _) = units(world, report), progress(world, report)["comparison"]
    assert (unit.turns, unit.failed, unit.priced) == (row["turns"], row["failed_turns"], 1) == (4, 3, 1)


def test_the_guard_sees_what_a_version_costs_and_not_its_rebuild_its_history_or_a_cold_cache(
    world, monkeypatch
):
    monkeypatch.setattr("app.services.turns.stopwatch.perf_counter", world.clock)
    world.profile(toml=PRICES)
    stays, moves = started(world), started(world, "A long history. " * 2000)
    edit(world)

    def answer(session, seconds=1, words=400):
        world.sim.responder = lambda request: world.clock.advance(seconds) or Reply("word " * words)
        world.turn(session, "Again")

    report = world.refresh(mode="when_cold")
    answer(stays)
    world.clock.advance(EXPIRED)
    world.expect_break("the refresh")
    answer(moves, seconds=9)
    assert NEW_RULE in world.last.system_text
    answer(moves)
    stable, candidate = units(world, report)
    assert candidate.cost_usd / candidate.priced == pytest.approx(stable.cost_usd / stable.priced, rel=0.01)
    assert (candidate.timed, candidate.latency_ms) == (stable.timed, stable.latency_ms) == (1, 1000)

    answer(moves, words=800)
    assert 1.9 < (units(world, report)[1].cost_usd - candidate.cost_usd) / stable.cost_usd < 2

    world.profile(toml="[prices]\ninput = 6.0\ncached = 0.6\ncache_write = 7.5\noutput = 30.0")
    dearer = world.refresh(mode="new_sessions")
    answer(moves)  # under this mode, a session from before the epoch has no counterpart
    answer(world.session())
    [new] = units(world, dearer)
    assert new.cost_usd == pytest.approx(2 * stable.cost_usd, rel=0.01)


@pytest.mark.store
def test_after_a_change_of_settings_the_guard_sees_the_ledger_less_the_rebuild(world):
    world.profile(toml=PRICES)
    world.sim.responder = lambda request: Reply("Yes.")
    session = started(world, "A long history. " * 2000)
    world.profile(toml=f"{PRICES}\n[cache]\nkeep_warm_pings = 1", soul="A longer prompt. " * 1000)
    report = world.refresh()
    world.expect_break("the refresh")
    rebuilt, warm = (world.turn(session, "Again")["usage"]["cost_usd"] for _ in range(2))
    world.clock.advance(280)
    world.settle()
    [(ping,)] = world.sql("SELECT cost_usd FROM calls WHERE purpose = 'keep_warm'")
    world.clock.advance(EXPIRED)
    expired = world.turn(session, "Again")["usage"]["cost_usd"]
    assert min(rebuilt, expired) > 10 * warm

    [base], [as_if_warm], [whole] = (units(world, report, basis=name) for name in ("base", "warm", "whole"))
    assert base.cost_usd < as_if_warm.cost_usd / 2
    assert as_if_warm.cost_usd == pytest.approx(3 * warm, rel=0.03)
    assert whole.cost_usd == pytest.approx(2 * warm + ping + expired, rel=0.005)
    assert (whole.priced, whole.timed) == (3, 1)
