"""`GET /advice` says what each policy would have cost, and the ledger bears it out."""

import random
import tomllib

import pytest

from app.simulator import Reply
from app.values.profile import ProfileConfig
from tests.support.edits import started
from tests.support.idle import AUTO, idle_profile, long_session, pause, purposes
from tests.support.world import ok


def advice(world, **query):
    found = ok(world.http.get("/advice", params=query))
    return found | {policy["name"]: policy for policy in found["policies"]}


def booked(world):
    rows = {row["purpose"]: row for row in ok(world.http.get("/usage?group_by=purpose"))["data"]}
    return sum(row["cost_usd"] for row in rows.values()) - rows["turn"]["output_tokens"] * 15e-6


@pytest.mark.parametrize(
    ("policy", "cache", "more"),
    [
        ("none", "", ""),
        ("pings:2", "keep_warm_pings = 2", ""),
        pytest.param(
            "auto+idle_compaction", AUTO, "[compaction]\nwhen_idle = 12000", marks=pytest.mark.store
        ),
    ],
)
def test_the_advice_on_the_policy_in_use_is_within_three_percent_of_the_ledger(world, policy, cache, more):
    idle_profile(world, cache, more, provider="max_output_tokens = 600")
    world.sim.responder = lambda request: {"idle_summary": Reply("word" * 400), "turn": Reply("Noted.")}.get(
        request.purpose
    )
    chance = random.Random(1)
    for _ in range(10):
        session, meanwhile = world.session(), []
        for number in range(8):
            turn = world.turn(session, f"{session}, {number}: " + "and so on " * 1000)
            if turn["cache"]["cause"] == "cache_expired" and "idle_summary" in meanwhile:
                world.expect_break("the summary, which only a cold return takes")
            made = pause(world, chance.choice([30, 30, 30, 400, 2000]) if number < 7 else 2000)
            meanwhile = purposes(request for request in made if request.session_id == session)

    found = advice(world)
    assert (found["sessions"], found["requests"]) == (10, 80)
    assert found[policy]["cost_usd"] == pytest.approx(booked(world), rel=0.03)
    assert (found["summaries"]["saved_usd"] > 0) == bool(more)
    assert found["oracle"]["cost_usd"] <= min(found[name]["cost_usd"] for name in ("none", "auto", "pings:1"))


@pytest.mark.parametrize("words", [500, 900, 2500, 4000])
def test_the_advice_keeps_whole_exchanges_after_a_summary_as_the_compactor_does(world, words):
    idle_profile(world, more="[compaction]\nwhen_idle = 12000", provider="max_output_tokens = 600")
    world.sim.responder = lambda request: Reply(
        "word" * 400 if request.purpose == "idle_summary" else "Noted."
    )
    session = started(world)
    for number in range(6000 // words + 1):
        world.turn(session, f"{number}: " + "and so on " * words)
    assert purposes(pause(world, 2000)) == ["idle_summary"]
    world.expect_break("the summary")
    world.turn(session, "Back again")
    assert advice(world)["auto+idle_compaction"]["cost_usd"] == pytest.approx(booked(world), rel=0.01)


def test_the_best_policy_comes_with_settings_that_a_profile_takes(world):
    idle_profile(world)
    session = long_session(world)
    for _ in range(3):
        pause(world, 400)
        world.turn(session, "Back again")
    pause(world, 3000)

    found = advice(world)
    assert found["best"] == "pings:1" and found["pings:1"]["pings"] == 4
    assert ProfileConfig(**tomllib.loads(found["pings:1"]["settings"])).cache.keep_warm_pings == 1
    assert ProfileConfig(**tomllib.loads(found["long_lifetime"]["settings"])).cache.lifetime == 3600
    assert all(ProfileConfig(**tomllib.loads(policy["settings"] or "")) for policy in found["policies"])


def test_pings_are_credited_only_with_the_returns_that_they_kept_warm(world):
    idle_profile(world, "keep_warm_pings = 2")
    session = started(world)
    pings = pause(world, 3000)
    cost = sum(ping.cached_tokens for ping in pings) * 0.3e-6
    assert advice(world)["pings"] == {"calls": 2, "cost_usd": pytest.approx(cost, rel=0.05), "saved_usd": 0}

    world.turn(session, "Back, too late")
    pause(world, 400)
    world.turn(session, "Back in time")
    assert advice(world)["pings"]["saved_usd"] == pytest.approx(world.last.cached_tokens * 3.45e-6)


def test_traffic_without_a_price_is_said_to_be_left_out(world):
    world.profile(kind="openai-compatible")
    started(world)
    found = advice(world)
    assert (found["requests"], found["skipped_requests"], found["best"]) == (0, 1, None)
    ok(world.http.get("/advice?profile=nobody"), 404)
