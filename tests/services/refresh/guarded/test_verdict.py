"""The guard's decision, on sums that are written out and in a few of the benchmark's seeded rollouts."""

from random import Random

import pytest

from app.services.refresh.guarded.intervals import between_logs, between_shares
from app.services.refresh.guarded.verdict import decide
from app.values.guarded import Guard, Plan, UnitSums, Verdict
from benchmarks.guard.rollout import Scenario, play
from benchmarks.guard.users import POPULATIONS, Candidate

PLAN = Plan((5, 25, 100), step_turns=10, step_time=60)


def users(count, turns=3, *, failing=0.0, score=None, usd=0.01, ms=1000.0) -> list[UnitSums]:
    failed = round(turns * failing)
    answered = turns - failed
    scored, priced = (0 if amount is None else answered for amount in (score, usd))
    sums = scored, scored * (score or 0), priced, priced * (usd or 0), answered, answered * ms
    return [UnitSums(0, False, turns, failed, *sums)] * count


def judged(*steps: tuple[list[UnitSums], list[UnitSums]], plan=PLAN, elapsed=60) -> Verdict:
    """Decide in the last of `steps`, each of which is the candidate's users and stable's."""
    units = [
        unit.replace(step=step, candidate=side == 0)
        for step, sides in enumerate(steps)
        for side in (0, 1)
        for unit in sides[side]
    ]
    return decide(plan, len(steps) - 1, elapsed, units)


FINE = users(5), users(20)


def test_a_step_lasts_for_its_turns_and_its_time():
    assert judged(([], [])).reason == "The candidate has taken 0 of the 10 turns that this step needs."
    assert judged((users(3), users(50))).action == "wait"
    assert judged(FINE, (users(3), users(50))).turns == 9
    early = judged(FINE, elapsed=59)
    assert early.action == "wait" and "until it has lasted 60 s" in early.reason
    assert judged((users(2, turns=5), users(2))).action == "widen"


@pytest.mark.parametrize(
    ("candidate", "stable", "said"),
    [
        (users(4, score=-1), users(12, score=1), "mean score is -1.00, against +1.00"),
        (users(13, 1, score=-1), users(47, 1, score=1), "mean score is -1.00, against +1.00"),
        (users(2, 1, failing=1), users(1), "failed on every turn"),
        (users(3, 1, failing=1), users(25) + users(1, 1, failing=1), "rate is 100.0%, against 3.8%"),
        (users(8, usd=0.02), users(16), "cost per turn is $0.02, against $0.01 "),
        (users(4), users(12, usd=0), "cost per turn is $0.01, against $0.00 "),
        (users(6, ms=4000), users(12), "latency is 4,000 ms, against 1,000 ms"),
    ],
)
def test_a_plain_regression_is_rolled_back_from_few_users_unless_the_guard_allows_it(candidate, stable, said):
    verdict = judged((candidate, stable), elapsed=0)
    assert verdict.action == "roll_back" and said in verdict.reason
    assert judged((stable * 4, candidate)).action == "widen"
    for guard in (Guard(None, None, None, None), Guard(1, 2, 1e6, 5)):
        assert judged((candidate, stable), plan=PLAN.replace(guard=guard)).action != "roll_back"


def test_a_candidate_that_has_never_answered_goes_after_twenty_turns_even_of_one_user():
    broken = users(1, 20, failing=1)
    verdict = judged((broken, users(1, 1)))
    assert verdict.action == "roll_back" and "failed on every turn" in verdict.reason
    assert judged((broken, [])).action == "roll_back"
    assert judged((users(2, 10, failing=1), users(5) + users(1, failing=1))).action == "roll_back"
    assert judged((users(1, 19, failing=1), users(50)), plan=PLAN.replace(step_turns=1)).action == "wait"

    for steps in (
        [(broken + users(1, 1), users(50))],
        [FINE, (broken, users(50))],
        [(broken, users(5, 20, failing=0.9))],  # an outage
    ):
        assert judged(*steps).action != "roll_back"
    for allowed in (None, 1):
        assert judged((broken, users(50)), plan=PLAN.replace(guard=Guard(allowed))).action == "wait"


def test_one_user_neither_rolls_back_nor_carries_a_step():
    for odd in (users(1, 1000, failing=0.999), users(1, 1000, score=-1), users(1, 1000, usd=1e4, ms=1e7)):
        for plan in (PLAN, PLAN.replace(guard=Guard(0, 0, 0, 0))):
            alone = judged((odd, users(5000, score=1)), plan=plan)
            assert alone.action == "wait" and "One user or session counts for at most 5." in alone.reason
            assert judged(FINE, (odd + users(2, score=1), users(5000, score=1)), plan=plan).action == "widen"


def test_a_step_waits_while_the_candidate_looks_worse():
    for candidate, stable in [
        (users(3, 4, failing=0.5), users(3)),
        (users(3, 4, failing=1), []),
        (users(2, 5, failing=1), users(3) + users(1, failing=1)),
        (users(2, 5, score=-1), users(2, score=1)),
        (users(2, 5, score=-1), users(20)),
        (users(3, 4, usd=0.02), users(3)),
    ]:
        verdict = judged((candidate, stable))
        assert verdict.action == "wait" and "looks worse" in verdict.reason


def test_a_doubt_may_widen_to_find_more_users_but_never_to_everyone():
    doubt = users(2, 50, score=-1), users(2, score=1)
    assert judged(doubt).action == "widen"
    assert judged(FINE, doubt).action == "wait"
    assert judged(doubt, FINE).action == "wait"
    assert judged(doubt, (users(5, score=1), users(5, score=1))).action == "widen"


def test_two_users_who_always_fail_may_be_chance_in_a_wide_share():
    assert judged(FINE, (users(2, 5, failing=1), users(3))).action == "wait"
    assert judged(FINE, (users(4, 5, failing=1), users(3))).action == "roll_back"


def test_scores_that_come_after_their_step_still_roll_back():
    assert judged((users(5, score=-1), users(20, score=1)), FINE).action == "roll_back"


def test_trouble_that_meets_both_versions_is_no_regression():
    # Summed over both steps, the candidate would fail on 42% of its turns and stable on 22%.
    calm = users(50, 4), users(950, 4)
    outage = users(250, 4, failing=0.5, ms=9000), users(750, 4, failing=0.5, ms=9000)
    assert judged(calm, outage).action == "widen"
    assert judged((users(500, ms=12), users(500, ms=2))).action == "widen"


def test_what_cannot_be_compared_is_said():
    for candidate, stable, said in [
        (users(5), users(5), "The mean score is not compared, since neither version has scores."),
        (users(5, usd=None), users(5), "not compared, since the candidate has no priced turns."),
        (users(5), users(5, usd=None), "not compared, since stable has no priced turns."),
        (users(5, usd=0), users(5, usd=0), "Stable costs nothing"),
        (users(5), [], "Stable has taken no turns in this step"),
    ]:
        verdict = judged((candidate, stable))
        assert verdict.action == "widen" and said in verdict.reason


def test_each_interval_holds_the_difference_and_narrows_but_has_a_width_where_all_users_agree():
    few, many = (
        judged((users(count, 4, failing=0.25, score=0.5, usd=0.03, ms=500), users(count, score=1))).figures
        for count in (5, 500)
    )
    for wide, narrow, difference in zip(few, many, (0.25, -0.5, 0.02, -500), strict=True):
        assert wide.candidate - wide.stable == pytest.approx(difference)
        assert wide.low < narrow.low < difference < narrow.high < wide.high


def test_intervals_seldom_lose_the_true_difference_however_often_they_are_read():
    random = Random(1)
    for between, draw in ((between_shares, lambda: random.random() < 0.3), (between_logs, random.gauss)):
        lost = 0
        for _ in range(60):
            ones, others = [draw() for _ in range(40)], [draw() for _ in range(120)]
            intervals = (between(ones[:count], others[: 3 * count], 0.05) for count in range(1, 41))
            lost += not all(low < 0 < high for low, high in intervals)
        assert lost <= 6


def test_simulated_rollouts_with_default_settings():
    def outcomes(candidate, runs):
        return [play(f"test {run}", POPULATIONS["chat"], Scenario(candidate)) for run in range(runs)]

    assert {outcome.state for outcome in outcomes(Candidate(), 2)} == {"complete"}
    regulars = (
        play(f"test {run}", POPULATIONS["regulars"], Scenario(Candidate(failing=1))) for run in range(30)
    )
    for outcome in regulars:
        assert (outcome.state, outcome.step) == ("rolled_back", 0) and len(outcome.met) <= 30
    for bad in (Candidate(failing=0.1), Candidate(score_fall=0.5), Candidate(cost_factor=2)):
        assert {outcome.state for outcome in outcomes(bad, 1)} == {"rolled_back"}
