"""Plays guarded rollouts of good and bad versions. Exits with 1 on a missed target."""

import argparse
import sys
from bisect import bisect
from statistics import fmean, median_low

from app.values.guarded import Plan
from benchmarks.guard.rollout import Outcome, Scenario, play
from benchmarks.guard.users import POPULATIONS, Candidate
from benchmarks.tables import row, table

HORIZON = 12_000
"""The turns that a good version needs to pass steps of 5% and 25% with 500 turns in each."""
STEPS = (5, 25, 100)
BROKEN = "Fails on every turn"
ROWS = {
    "The same as stable": (Scenario(), 200, 0, 0.05),
    "The same, through an outage": (Scenario(outage=True), 20, 0, 0.05),
    BROKEN: (Scenario(Candidate(failing=1)), 1000, 1, 1),
    "Failures rise from 1% to 10%": (Scenario(Candidate(failing=0.1)), 60, 0.95, 1),
    "The mean score falls by 0.5": (Scenario(Candidate(score_fall=0.5)), 60, 0.95, 1),
    "A turn costs twice as much": (Scenario(Candidate(cost_factor=2)), 60, 0.95, 1),
    "Half of all turns fail, step_turns 10": (Scenario(Candidate(failing=0.5), Plan(STEPS, 10)), 20, 0, 1),
    "Every score is -1, step_turns 10": (Scenario(Candidate(score_fall=1.4), Plan(STEPS, 10)), 20, 0, 1),
    "The score falls by 0.5, step_turns 10": (Scenario(Candidate(score_fall=0.5), Plan(STEPS, 10)), 30, 0, 1),
}
"""Each scenario with its number of runs, and the least and the most of them that may be rolled back."""


def exposure(outcome: Outcome) -> float:
    """Return the candidate's share of the first `HORIZON` turns. Once it is complete, it takes them all."""
    later = max(HORIZON - outcome.turns, 0) if outcome.state == "complete" else 0
    return (bisect(outcome.met, HORIZON) + later) / HORIZON


def report(name: str, outcomes: list[Outcome]) -> list[str]:
    """Print a scenario's row, and return the targets that it missed."""
    _, _, least, most = ROWS[name]
    rate = fmean(outcome.state == "rolled_back" for outcome in outcomes)
    waiting = sum(outcome.state == "running" for outcome in outcomes)
    taken = [len(outcome.met) for outcome in outcomes]
    overall = sum(taken) / sum(outcome.turns for outcome in outcomes)
    shares = f"{overall:.1%}", f"{fmean(map(exposure, outcomes)):.2%}"
    row(name, len(outcomes), f"{rate:.1%}", waiting, median_low(taken), max(taken), *shares)
    missed = [] if least <= rate <= most else [f"{name}: {rate:.1%} rolled back"]
    if name == BROKEN and (late := sum(outcome.step > 0 or len(outcome.met) > 30 for outcome in outcomes)):
        missed.append(f"{name}: {late} of {len(outcomes)} runs took more than 30 turns")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="this many runs for each row")
    parser.add_argument("--seed", default="benchmark")
    parser.add_argument("--every-turn", action="store_true", help="let the guard read after every turn")
    given = parser.parse_args()

    missed = []
    for label, population in POPULATIONS.items():
        turns = "Candidate's turns, median", "At most", "Share until the end", f"Share of {HORIZON:,} turns"
        table(f"The population {label}", "Candidate", "Runs", "Rolled back", "Still waiting", *turns)
        for name, (scenario, runs, _, _) in ROWS.items():
            seeds = (f"{given.seed} {run}" for run in range(given.runs or runs))
            outcomes = [play(seed, population, scenario, every_turn=given.every_turn) for seed in seeds]
            missed += [f"{label}, {target}" for target in report(name, outcomes)]
    print("".join(f"\nMissed: {target}." for target in missed) or "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
