"""What reads the ledger tells the same story whether or not the sessions were warmed ahead."""

from unittest.mock import ANY

import pytest
from msgspec.structs import asdict

from app.simulator import Reply
from app.store import comparison, epochs, idle, rehearsals
from tests.routers.console.pages import rows, shown
from tests.support.edits import EXPIRED, PRICES, edit, progress
from tests.support.world import ok

pytestmark = pytest.mark.store


def story(world, profile, *, warmed):
    """Take a first turn, a warm one, a return, one after a refresh and another return. Then never send."""
    world.profile(profile, toml=PRICES, model="claude-sonnet-5-5")
    edit(world, f"Rule 7: be {profile}.", profile)
    session, turns = world.session(profile=profile), []

    def visit(pause, *, sends=True):
        world.clock.advance(pause)
        if warmed:
            world.warm(session)
        if sends:
            turns.append(world.turn(session, "Go on", stream=True))

    for pause in (0, 10, EXPIRED):
        visit(pause)
    edit(world, f"Rule 7: be {profile} again.", profile)
    report = world.refresh(profile=profile)
    world.expect_break("the refresh", purpose="warm" if warmed else "turn")
    for pause in (10, 10, EXPIRED):
        visit(pause)
    visit(EXPIRED, sends=False)
    world.clock.advance(EXPIRED)
    other = world.session(profile=profile, instructions="Be brief.")
    if warmed:
        world.warm(other)
    world.turn(other, "Hello", stream=True)
    world.sql(  # as if each turn had queued behind its warming
        """UPDATE turns SET queued_ms = 9000, total_ms = 9000
           WHERE id IN (SELECT turn_id FROM calls WHERE purpose = 'warm')"""
    )

    def read(tx):
        now, epoch = world.clock(), epochs.find(tx, report["epoch"])
        facts = ("idle", "input_tokens", "cached_tokens", "cache_write_tokens", "prefix", "cause", "if_warm")
        calls = idle.calls(tx, [session], now, 100)
        return {
            "calls": [{name: getattr(call, name) for name in facts} for call in calls],
            "pauses": sorted(
                (pause.seconds, pause.returned) for pause in idle.pauses(tx, [session], now, 60)
            ),
            "cached_when_cold": idle.cached_when_cold(tx, [session]),
            "rehearsed": [rehearsals.usage_of(tx, session, turn["id"]).model_dump() for turn in turns],
            "guard": [
                asdict(unit)
                for basis in ("base", "whole")
                for unit in sorted(comparison.by_unit(tx, [epoch], basis), key=lambda unit: unit.turns)
            ],
        }

    found = world.run(world.services.database.read(read))
    advice = ok(world.http.get("/advice", params={"profile": profile}))
    return found | {"refresh": progress(world, report), "advice": advice, "turns": turns}


def test_every_reader_sees_a_warmed_session_as_it_sees_an_unwarmed_one(world, monkeypatch):
    monkeypatch.setattr("app.services.turns.stopwatch.perf_counter", world.clock)
    plain = story(world, "cold", warmed=False)
    warmed = story(world, "warm", warmed=True)

    for name in ("calls", "pauses", "cached_when_cold"):
        assert warmed[name] == plain[name], name
    assert plain["pauses"] == [(EXPIRED, True), (EXPIRED, True), (2 * EXPIRED, False)]
    # A rebuild is excused the write of its new input too. After a warming, that is paid as on any warm turn.
    plain["guard"][-1]["cost_usd"] += warmed["turns"][3]["usage"]["cache_write_tokens"] * (3.75 - 0.3) / 1e6
    for ours, theirs in zip(warmed["guard"], plain["guard"], strict=True):
        assert ours == pytest.approx(theirs)
    for ours, theirs in zip(warmed["rehearsed"], plain["rehearsed"], strict=True):
        assert ours | {"cost_usd": 0} == theirs | {"cost_usd": 0}
        assert -1e-9 < ours["cost_usd"] - theirs["cost_usd"] < theirs["input_tokens"] * 0.31e-6
    assert warmed["refresh"]["actual"] == plain["refresh"]["actual"]
    ours, theirs = warmed["refresh"]["comparison"][0], plain["refresh"]["comparison"][0]
    assert (ours["hit_rate"], ours["latency_p95_ms"]) == (theirs["hit_rate"], theirs["latency_p95_ms"])
    assert 1 < ours["cost_per_turn_usd"] / theirs["cost_per_turn_usd"] < 1.15
    assert warmed["advice"]["policies"] == plain["advice"]["policies"]
    ours, theirs = (ok(world.http.get("/usage", params={"profile": name})) for name in ("warm", "cold"))
    without = ours["warming"]["hit_rate_without"]  # short of the warmings' placeholders, a token each
    assert ours["total"]["hit_rate"] - 0.1 > without == pytest.approx(theirs["total"]["hit_rate"], abs=0.001)


def test_usage_and_the_console_show_the_cost_the_turns_that_followed_and_the_first_token(world, monkeypatch):
    monkeypatch.setattr("app.services.turns.stopwatch.perf_counter", world.clock)
    world.profile(toml=PRICES)
    world.profile("other")

    def turn(session, seconds):
        world.sim.responder = lambda request: world.clock.advance(seconds) or Reply("Hello.")
        world.turn(session, "Hello", stream=True)

    def warming(**filters):
        return ok(world.http.get("/usage", params=filters))["warming"]

    followed, left = world.session(), world.session()
    moved, wasted = (world.warm(session)["usage"]["cost_usd"] for session in (followed, left))
    turn(followed, 2)
    page = shown(world.http.get("/"))
    assert rows(page, "Time to the first token")[:2] == [
        ["Cold, with warming", "1", "2.0 s"],
        ["Cold, without", "0", "unknown"],
    ]
    assert [row[1] for row in rows(page, "Warmings")] == ["1", "1"]
    assert "Without warming, the hit rate would be 0.0%" in page
    assert "What pings and idle summaries saved" not in page

    turn(followed, 1)
    world.clock.advance(EXPIRED)
    turn(followed, 30)
    turn(world.session(), 20)
    turn(world.session(profile="other"), 50)
    world.turn(world.session(), "Not streamed")
    costs = {"calls": 2, "followed": 1, "followed_cost_usd": moved, "unfollowed_cost_usd": wasted}
    assert warming(profile="default") == costs | {
        "unpriced_calls": 0,
        "hit_rate_without": ANY,
        "cold_with_warming": {"turns": 1, "median_ms": 2000},
        "cold_without_warming": {"turns": 2, "median_ms": 25000},
        "already_warm": {"turns": 1, "median_ms": 1000},
    }
    assert warming(profile="other") is warming(tenant="another") is warming(until="2026-12-01") is None
    assert (world.metric("warmings_followed_total"), world.metric("warmings_total", result="warmed")) == (
        1,
        2,
    )

    world.http.delete(f"/sessions/{followed}").raise_for_status()
    assert costs.items() <= warming().items()
