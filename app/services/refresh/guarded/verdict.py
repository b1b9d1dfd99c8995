"""Decides whether a guarded rollout waits, widens or rolls back.

The versions are compared within one step, where both met the same hours at one share. Each unit counts once,
by the mean of its turns, since one person's turns are alike.
"""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, exp, log
from statistics import fmean
from typing import Literal

from app.services.refresh.guarded.intervals import between_logs, between_shares
from app.values.guarded import Figure, FigureName, Plan, UnitSums, Verdict
from app.values.money import format_dollars

FAILED_STARTS = 20
"""A candidate that has never answered is rolled back after this many turns, even if they are one user's."""
_RISK = 0.05
"""The chance of rolling back a candidate that is within the guard, shared out among all steps and tests."""
_TESTS = 5
"""One for each figure, and `_fails_for_all`."""
_DOUBT_FACTOR = 10
"""After this many times its turns, a step that is still in doubt looks for more users in the next one."""
_FLOORS = {"cost": 1e-6, "latency": 200.0}
"""Added to amounts before their ratio is taken, so that zero has a logarithm and jitter is no regression."""
_WORDS: dict[FigureName, tuple[str, Callable[[float], str], str]] = {
    "failures": ("failure rate", "{:.1%}".format, "turns"),
    "score": ("mean score", "{:+.2f}".format, "scores"),
    "cost": ("cost per turn", format_dollars, "priced turns"),
    "latency": ("latency", "{:,.0f} ms".format, "timed turns"),
}


def decide(plan: Plan, step: int, elapsed: float, units: Sequence[UnitSums]) -> Verdict:
    """Judge a rollout that has been in `plan.steps[step]` for `elapsed` seconds, from every step's units."""
    taken = [unit.turns for unit in units if unit.candidate and unit.step == step]
    most = ceil(plan.step_turns / 2)
    turns = sum(min(count, most) for count in taken)
    tried = [unit for unit in units if unit.candidate]
    never_answered = all(unit.failed == unit.turns for unit in tried)
    broken = never_answered and sum(unit.turns for unit in tried) >= FAILED_STARTS

    doubtful: dict[FigureName, Figure] = {}
    for index in range(step + 1):  # earlier steps too, because scores come late
        candidates = [unit for unit in units if unit.step == index and unit.candidate]
        stables = [unit for unit in units if unit.step == index and not unit.candidate]
        judged = [_judge(name, candidates, stables, plan) for name in _WORDS]
        figures = tuple(figure for figure, _ in judged)
        if worse := [figure for figure, finding in judged if finding == "worse"]:
            reason = f"The candidate is worse than the guard allows: {_describe(worse)}."
            return Verdict("roll_back", reason, turns, figures)
        if _fails_for_all(candidates, stables, plan.steps[index], plan) or (
            broken and _no_outage(figures[0], plan)
        ):
            reason = f"The candidate has failed on every turn: {_describe(figures[:1])}."
            return Verdict("roll_back", reason, turns, figures)
        for figure, finding in judged:
            if finding == "doubtful":
                doubtful[figure.name] = figure
            elif figure.candidate_units >= doubtful.get(figure.name, figure).candidate_units:
                doubtful.pop(figure.name, None)  # It takes as many users to lift a doubt as raised it.

    action: Literal["wait", "widen"] = "wait"
    doubts = _describe(doubtful.values())
    last = all(percent >= 100 for percent in plan.steps[step + 1 :])
    if turns < plan.step_turns:
        reason = f"The candidate has taken {turns} of the {plan.step_turns} turns that this step needs."
        if turns < sum(taken):
            reason += f" One user or session counts for at most {most}."
    elif doubts and (last or never_answered or sum(taken) < _DOUBT_FACTOR * plan.step_turns):
        reason = (
            f"The candidate looks worse, but it takes more users to tell: {doubts}."
            " The step waits for them, or for you to refresh everyone or roll back."
        )
    elif elapsed < plan.step_time:
        reason = f"The step has had its turns, and waits until it has lasted {plan.step_time:g} s."
    elif doubts:
        action, reason = "widen", f"The candidate looks worse, but only a wider share can tell: {doubts}."
    else:
        action, reason = "widen", f"The candidate took {sum(taken)} turns and showed no regression."
    return Verdict(action, reason + _caveats(figures), turns, figures)


def _risk(plan: Plan) -> float:
    return _RISK / _TESTS / max(1, sum(percent < 100 for percent in plan.steps))


def _fails_for_all(candidates: list[UnitSums], stables: list[UnitSums], percent: float, plan: Plan) -> bool:
    """Tell whether the units that fail on every turn are exactly the candidate's, and too many for chance.

    Each unit was drawn into the share at random, so this exact test needs fewer than an interval does.
    """
    margin = plan.guard.failures
    return (
        margin is not None
        and margin < 1
        and len(candidates) > 1
        and (percent / 100) ** len(candidates) <= _risk(plan)
        and {unit.failed == unit.turns for unit in candidates} == {True}
        and {unit.failed == unit.turns for unit in stables} == {False}
    )


def _no_outage(failures: Figure, plan: Plan) -> bool:
    """Tell whether failing on every turn is beyond the guard, and stable's turns show no outage."""
    margin = plan.guard.failures
    return margin is not None and 1 - (failures.stable or 0) > max(margin, 0.5)


def _judge(
    name: FigureName, candidates: list[UnitSums], stables: list[UnitSums], plan: Plan
) -> tuple[Figure, Literal["worse", "doubtful", "fine"]]:
    """Return one figure of one step, and whether it is surely worse than allowed or only looks so."""
    margin, risk = getattr(plan.guard, name), _risk(plan)
    ones, others = _means(name, candidates), _means(name, stables)
    figure = _compare(name, ones, others, margin, risk)
    if others and not exceeds(figure, 0):
        return figure, "fine"
    if several := len(ones) > 1:  # The worst unit counts as the second worst, so that no one person decides.
        ones.sort(reverse=name == "score")
        ones[-1] = ones[-2]
    # With nothing on stable to compare with, failures and several low scores are still reasons to wait.
    neutral = [0.0] if name == "failures" else [0.5] if name == "score" and several else []
    tempered = _compare(name, ones, others or neutral, margin, risk)
    if several and exceeds(figure, 1) and exceeds(tempered, 1):
        return figure, "worse"
    # Short steps are noisy, so there a doubt takes up to a fifth of the interval: about one standard error.
    return figure, "doubtful" if exceeds(tempered, min(plan.step_turns**-0.5, 0.2)) else "fine"


def _means(name: FigureName, units: list[UnitSums]) -> list[float]:
    """Return each unit's mean, as a share for failures and scores, and as a logarithm for the others."""
    floor = _FLOORS.get(name, 0)
    match name:
        case "failures":
            return [unit.failed / unit.turns for unit in units if unit.turns]
        case "score":
            return [(unit.score / unit.scored + 1) / 2 for unit in units if unit.scored]
        case "cost":
            return [log(max(unit.cost_usd / unit.priced, 0) + floor) for unit in units if unit.priced]
        case "latency":
            return [log(max(unit.latency_ms / unit.timed, 0) + floor) for unit in units if unit.timed]


def _compare(
    name: FigureName, ones: list[float], others: list[float], margin: float | None, risk: float
) -> Figure:
    """Compare the candidate's `_means` with stable's, and return the result in the figure's own measure."""

    def amount(mean: float) -> float:
        if name in _FLOORS:
            return max(round(exp(mean) - _FLOORS[name], 12), 0)
        return 2 * mean - 1 if name == "score" else mean

    candidate, stable = (amount(fmean(means)) if means else None for means in (ones, others))
    figure = Figure(name, len(ones), len(others), candidate, stable)
    if candidate is None or stable is None:
        return figure
    if name in _FLOORS:
        scale = stable + _FLOORS[name]
        low, high = (scale * (exp(end) - 1) for end in between_logs(ones, others, risk))
    else:
        scale, span = (-1, 2) if name == "score" else (1, 1)
        low, high = (span * end for end in between_shares(ones, others, risk))
    return figure.replace(low=low, high=high, allowed=None if margin is None else scale * margin)


def exceeds(figure: Figure, part: float) -> bool:
    """Tell whether a difference is worse than allowed, even `part` of the way to its interval's best end."""
    best, sign = (figure.high, -1) if figure.name == "score" else (figure.low, 1)
    if figure.candidate is None or figure.stable is None or figure.allowed is None or best is None:
        return False
    return sign * ((1 - part) * (figure.candidate - figure.stable) + part * best - figure.allowed) > 0


def _describe(figures: Iterable[Figure]) -> str:
    def clause(figure: Figure) -> str:
        label, form, _ = _WORDS[figure.name]
        candidate, stable = (
            "none" if one is None else form(one) for one in (figure.candidate, figure.stable)
        )
        sizes = f"users or sessions: {figure.candidate_units} and {figure.stable_units}"
        return f"its {label} is {candidate}, against {stable} on stable ({sizes})"

    return " and ".join(map(clause, figures))


def _caveats(figures: tuple[Figure, ...]) -> str:
    """Say which figures cannot be compared as usual, and why."""
    if not figures[0].candidate_units:
        return ""
    if not figures[0].stable_units:
        return " Stable has taken no turns in this step, so there is nothing to compare with."
    sentences = ""
    for figure in figures:
        label, _, needed = _WORDS[figure.name]
        if figure.low is None:
            lacking = "stable has no" if figure.candidate_units else "the candidate has no"
            lacking = lacking if figure.candidate_units or figure.stable_units else "neither version has"
            sentences += f" The {label} is not compared, since {lacking} {needed}."
        elif figure.name == "cost" and figure.stable == 0 and figure.allowed is not None:
            sentences += " Stable costs nothing, so any cost would be a regression."
    return sentences
