"""Guarded rollouts widen and roll back by themselves, on any replica, and give way to an operator."""

import asyncio
from datetime import datetime
from functools import partial

import pytest

from app.errors import Invalid
from app.services.profiles.epochs import bucket_of
from app.services.refresh.guarded import readings, watch
from app.simulator import Fault, Reply
from tests.support.edits import NEW_RULE, OLD_RULE, PRICES, edit, progress, started
from tests.support.world import ok, until

pytestmark = pytest.mark.store
QUICK = {"steps": [50, 100], "step_turns": 2, "step_time": 60}


@pytest.fixture(autouse=True)
def _no_real_time(world, monkeypatch):
    """Nothing is read on a timer, and a turn lasts as long as the test's clock says."""
    monkeypatch.setattr(watch, "_POLL_SECONDS", 3600)
    monkeypatch.setattr("app.services.turns.stopwatch.perf_counter", world.clock)


def begin(world, profile="default", rule=NEW_RULE, **body):
    ok(world.http.get("/profiles"))  # the files as they are become the stable version
    edit(world, rule, profile)
    return world.refresh(profile=profile, **QUICK | body)


def rollout(replica, report):
    return progress(replica, report)["rollout"]


def where(replica, report):
    found = rollout(replica, report)
    return found["state"], found["percent"]


def sessions(world, count, *, low=0, high=100, profile="default"):
    """Create a session for each of so many users who fall between two shares."""
    names = (f"{profile}-{number}" for number in range(10_000))
    within = (name for name in names if low * 100 <= bucket_of("default", name, "") < high * 100)
    return [world.session(user=next(within), profile=profile) for _ in range(count)]


def talk(replica, *groups):
    return [replica.turn(session, "Go on") for group in groups for session in group]


def review_together(world, *replicas):
    async def together():
        await asyncio.gather(*(replica.services.guarded.review() for replica in replicas))

    world.run(together())


def logged(caplog, text):
    until(lambda: any(text in record.getMessage() for record in caplog.records))


def seconds(start, end):
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def test_bad_requests_are_refused_and_a_repeated_one_starts_nothing(world):
    session = started(world)
    for dry_run in (True, False):
        refused = ok(world.http.post("/refresh", json=QUICK | {"dry_run": dry_run}), 422)
        assert "stable version" in refused["detail"]
    edit(world)
    for body, cause in (
        *(({"steps": steps}, "end with 100") for steps in ([], [100], [5, 25])),
        *(({"steps": steps}, "must each add") for steps in ([25, 5, 100], [5, 5, 100], [0.001, 100])),
        *(({"steps": steps}, "steps") for steps in ([0, 100], [5, 101], ["5", 100], "5,100", [1] * 21)),
        (QUICK | {"percent": 5}, "place of percent"),
        (QUICK | {"session_id": session}, "not with one session"),
        ({"step_turns": 5}, "step_turns: goes with steps"),
        ({"step_time": 0}, "step_time: goes with steps"),
        ({"guard": {}}, "guard: goes with steps"),
        (QUICK | {"step_turns": 0}, "step_turns"),
        (QUICK | {"step_time": "soon"}, "must be a duration"),
        (QUICK | {"guard": {"failures": 5}}, "guard.failures"),
        (QUICK | {"guard": {"price": 1}}, "guard.price"),
    ):
        assert cause in ok(world.http.post("/refresh", json=body), 422)["detail"], body
    dry = world.refresh(**QUICK, dry_run=True)
    assert (dry["epoch"], dry["percent"], ok(world.http.get("/refresh"))["data"]) == (None, 50, [])

    def post(**body):
        return world.http.post("/refresh", json=body, headers={"Idempotency-Key": "release-7"})

    first = ok(post(steps=[5, 100], guard={"cost": None}))
    assert ok(post(steps=[5, 100], guard={"cost": None}))["epoch"] == first["epoch"]
    for other in ({"steps": [5, 100]}, {"steps": [5, 50, 100], "guard": {"cost": None}}, {"percent": 5}):
        assert ok(post(**other), 422)["code"] == "idempotency_key_reused"
    found = rollout(world, first)
    assert (found["state"], found["step_turns"], found["step_time"]) == ("running", 500, 600)
    assert found["guard"] == {"failures": 0.01, "score": 0.1, "cost": None, "latency": 0.5}


def test_it_completes_as_asked_through_a_restart_and_one_replica_takes_each_step(world):
    first = begin(world, steps=[20, 60, 100], mode="when_cold", deadline="1h")
    other = world.replica()
    early, late, last = (sessions(world, 2, low=low, high=low + 20) for low in (0, 40, 80))
    edit(world, "Rule 7: this draft is never sent.")

    talk(other, early[:1], last[:1])
    world.clock.advance(60)
    world.settle()
    assert where(world, first) == ("running", 20)
    assert "1 of the 2 turns" in rollout(other, first)["reason"]
    talk(world, early[1:])
    review_together(world, world, other)
    assert where(other, first) == ("running", 60)

    world.write("profile.toml", "broken = [")
    world.restart()
    talk(world, late)
    world.clock.advance(59)
    world.settle()
    assert "lasted 60 s" in rollout(world, first)["reason"]
    world.clock.advance(1)
    review_together(world, other, world)

    done = rollout(world, first)
    assert (done["state"], done["percent"]) == ("complete", 100)
    decided = [(each["action"], each["percent"], each["automatic"]) for each in done["decisions"]]
    assert decided == [("start", 20, False), ("widen", 60, True), ("complete", 100, True)]
    failures = done["decisions"][1]["figures"][0]
    assert (failures["name"], failures["candidate_units"], failures["stable_units"]) == ("failures", 2, 1)
    assert failures["low"] < 0 < failures["high"]
    epochs = ok(world.http.get("/refresh"))["data"][::-1]
    assert [each["epoch"] for each in epochs] == [each["epoch"] for each in done["decisions"]]
    for epoch in epochs:
        assert (epoch["version"], epoch["mode"]) == (first["version"], "when_cold")
        assert seconds(epoch["created_at"], epoch["due_at"]) == 3600
        assert rollout(other, epoch) == done
    talk(other, last[1:])
    assert NEW_RULE in world.last.system_text
    assert not any("never sent" in request.system_text for request in world.sim.requests)

    ok(other.http.post(f"/refresh/{first['epoch']}/rollback"))
    assert where(world, first) == ("rolled_back", 100)
    assert world.metric("last_automatic_rollback_timestamp_seconds") == 0


def test_a_candidate_that_always_fails_or_falls_back_is_gone_within_a_few_turns_with_no_timer(world, caplog):
    spare = (
        '[fallback]\nmodel = "claude-sonnet-5-5"\n[fallback.provider]\nkind = "anthropic"\n'
        f'base_url = "{world.provider()[1]}"\napi_key_env = "TEST_KEY"'
    )
    world.sim.responder = lambda request: Fault(529) if NEW_RULE in request.system_text else None
    other = world.replica()
    for name, toml, status, users, turns in (("alone", "", 502, 1, 20), ("backed", spare, 200, 2, 1)):
        world.profile(name, toml=toml, provider="retries = 0")
        first = begin(world, name, steps=[5, 100], step_turns=500)
        talk(world, sessions(world, 1, low=5, profile=name))
        for session in sessions(world, users, high=5, profile=name) * turns:
            assert other.post_turn(session, "Hello").status_code == status

        logged(caplog, f"rolled back {first['version']} of profile {name}")
        found = rollout(world, first)
        assert (found["state"], found["percent"]) == ("rolled_back", 5)
        assert "failure rate is 100.0%, against 0.0%" in found["reason"]
        talk(world, sessions(world, 1, high=5, profile=name))
        assert OLD_RULE in world.last.system_text

    assert [replica.metric("automatic_rollbacks_total") for replica in (world, other)] == [0, 2]
    other.stop()
    assert world.metric("last_automatic_rollback_timestamp_seconds", profile="alone") == world.clock()


def test_bad_scores_roll_it_back_on_the_next_turn_whatever_the_mode(world):
    first, other = begin(world, mode="new_sessions"), world.replica()
    within, outside = sessions(world, 5, high=50), sessions(world, 6, low=50)
    for turn in talk(world, within, outside):
        score = -1 if turn["version"] == first["version"] else 1
        ok(
            other.http.post(
                f"/sessions/{turn['session_id']}/turns/{turn['id']}/feedback", json={"score": score}
            )
        )
    review_together(world, world, other)

    found = rollout(world, first)
    _, decision = found["decisions"]
    score = decision["figures"][1]
    assert (found["state"], decision["action"], decision["automatic"]) == ("rolled_back", "roll_back", True)
    assert (score["candidate"], score["candidate_units"]) == (-1, 5)
    assert (score["stable"], score["stable_units"]) == (1, 6)
    assert score["high"] < score["allowed"] and found["figures"] == decision["figures"]
    epoch = progress(world, decision)
    assert (epoch["mode"], epoch["requested_by"], epoch["rollout"]) == ("next_turn", "guard", found)
    assert world.metric("automatic_rollbacks_total") + other.metric("automatic_rollbacks_total") == 1
    world.expect_break("the rollback")
    talk(other, within[:1])
    assert OLD_RULE in world.last.system_text


def test_a_dearer_candidate_is_rolled_back_unless_the_guard_allows_it(world):
    world.profile(toml=PRICES)
    world.sim.responder = lambda request: Reply(
        "Bien sûr. " * 600 if NEW_RULE in request.system_text else "Yes."
    )
    first = begin(world, guard={"cost": None})
    within, outside = sessions(world, 3, high=50), sessions(world, 2, low=50)
    talk(world, within, outside)
    world.settle()
    assert where(world, first) == ("running", 50)

    second = world.refresh(**QUICK)
    talk(world, within, outside)
    world.settle()
    assert (where(world, first), where(world, second)) == (("superseded", 50), ("rolled_back", 50))
    assert "cost per turn" in rollout(world, second)["reason"]


def test_settings_that_make_a_long_history_dear_show_in_the_cost(world):
    world.sim.responder = lambda request: Reply("Yes.")
    world.profile(toml=PRICES)
    both = sessions(world, 1, high=50) + sessions(world, 1, low=50)
    for session in both:
        world.turn(session, "A long story. " * 5000)
    for toml, turns, least, most in (
        (PRICES.replace("cached = 0.3", "cached = 0.6"), 1, 1.9, 2.1),
        (f"{PRICES}\n[cache]\nmarkers = false", 2, 5, 10),
    ):
        world.profile(toml=toml)
        first = world.refresh(**QUICK)
        talk(world, both * turns)
        cost = rollout(world, first)["figures"][2]
        assert least < cost["candidate"] / cost["stable"] < most


def test_a_harmless_edit_of_long_warm_sessions_completes_in_every_mode(world):
    """A session's first turn on the new prompt is slow and dear, and the guard allows next to nothing."""

    def answer(rebuilding, request):
        world.clock.advance(1 + rebuilding * (NEW_RULE in request.system_text))
        return Reply("Yes.")

    world.sim.responder = partial(answer, 0)
    for mode, rebuilds in (("next_turn", 1), ("when_cold", 1), ("append", 0), ("new_sessions", 0)):
        world.profile(mode, toml=PRICES)
        within, outside = sessions(world, 1, high=50, profile=mode), sessions(world, 1, low=50, profile=mode)
        for session in within + outside:
            world.turn(session, f"{session} has a long story. " * 300)
        first = begin(world, mode, mode=mode, step_turns=1, guard={"cost": 0.05, "latency": 0.05})
        if mode == "when_cold":  # only stable's sessions stay warm
            world.clock.advance(200)
            talk(world, outside)
            world.clock.advance(200)
        if mode == "new_sessions":
            within = sessions(world, 1, high=50, profile=mode)
            outside += sessions(world, 1, low=50, profile=mode)
        for rebuilding in (5 if rebuilds else 0, 0):
            world.sim.responder = partial(answer, rebuilding)
            talk(world, within, outside)
        world.clock.advance(60)
        world.settle()

        report = progress(world, first)
        assert report["rollout"]["state"] == "complete", report["rollout"]["reason"]
        for figure in report["rollout"]["figures"][2:]:
            assert figure["candidate"] == pytest.approx(figure["stable"], rel=0.05), mode
        if rebuilds:
            world.expect_break("the rebuilds", rebuilds)
            candidate, stable = report["comparison"]
            assert candidate["cost_per_turn_usd"] > 1.5 * stable["cost_per_turn_usd"]
            assert candidate["latency_p95_ms"] > 1.5 * stable["latency_p95_ms"]


def test_the_guard_gives_way_to_an_operator_who_acts_while_it_decides(world, monkeypatch):
    other, pending, decide = world.replica(), [], readings.decide

    def decide_late(*given):
        while pending:
            pending.pop()()
        return decide(*given)

    monkeypatch.setattr(readings, "decide", decide_late)
    acts = (
        (lambda first, _: ok(other.http.post(f"/refresh/{first['epoch']}/rollback")), "rolled_back", 1),
        (lambda first, _: other.refresh(percent=50, version=first["version"]), "superseded", 1),
        (lambda first, _: other.refresh(version=first["previous_version"]), "superseded", 1),
        (lambda _, session: other.refresh(session_id=session), "complete", 2),
    )
    for number, (act, state, epochs) in enumerate(acts):
        first = begin(world, rule=f"Rule 7: try number {number}.", step_turns=1)
        talk(world, within := sessions(world, 1, high=50))
        world.clock.advance(60)
        pending.append(partial(act, first, within[0]))
        world.settle()
        world.settle()
        assert rollout(world, first)["state"] == state
        assert ok(world.http.get("/refresh"))["data"][0]["epoch"] == first["epoch"] + epochs


def test_one_that_is_stuck_or_unreadable_holds_up_no_other(world, monkeypatch, caplog):
    async def check_fits(targets, version):
        if version.profile == "stuck":
            raise Invalid("prompt_too_large", "The prompt is too large.")

    for name in (names := ("unreadable", "stuck", "retired")):
        world.profile(name)
    _, stuck, retired = (begin(world, name) for name in names)
    for name in names[1:]:
        talk(world, sessions(world, 2, high=50, profile=name))
    ok(world.http.delete("/profiles/retired"), 204)
    world.sql("UPDATE guarded_rollouts SET record = '{}' WHERE profile = 'unreadable'")
    world.clock.advance(60)

    with monkeypatch.context() as patch:
        patch.setattr("app.services.refresh.checks.check_fits", check_fits)
        patch.setattr(watch, "_POLL_SECONDS", 0.02)
        world.restart()
        logged(caplog, "profile unreadable met an error")
        logged(caplog, "profile stuck is stuck")
        until(lambda: where(world, retired) == ("complete", 100))
        found = rollout(world, stuck)
        assert (found["state"], found["percent"]) == ("running", 50)
        assert found["reason"].endswith("keeps trying: The prompt is too large.")
    world.sql("DELETE FROM guarded_rollouts WHERE profile = 'unreadable'")
    world.settle()
    assert where(world, stuck) == ("complete", 100)
    assert ok(world.http.post("/sessions", json={"profile": "retired"}), 404)["code"] == "profile_retired"
