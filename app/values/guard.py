"""What the guard of a rollout is told, what it reads and what it decides."""

from typing import Literal

from app.values.base import Value

STEP_TURNS = 500
STEP_TIME = 600.0

FigureName = Literal["failures", "score", "cost", "latency"]
CostBasis = Literal["base", "warm", "whole"]
"""Which of a turn's costs are compared: those that the difference between the two versions can move.

`base` is `pricing.base_cost`. `warm` is what the turn's calls cost, less what they lost to a rebuild or an
expiry. `whole` also has the expiries, the summaries and the pings.
"""


class Guard(Value):
    """How much worse than stable the candidate may be on each figure. None means that any amount will do."""

    failures: float | None = 0.01
    """The rise in the share of turns that fail: 0.01 allows 3% where stable has 2%."""
    score: float | None = 0.1
    """The fall in the mean score, on its scale from -1 to 1."""
    cost: float | None = 0.25
    """The rise in a turn's cost, as a share of stable's."""
    latency: float | None = 0.5
    """The rise in a turn's duration, as a share of stable's."""


class Plan(Value):
    """A guarded rollout's settings."""

    steps: tuple[float, ...]
    """The candidate's share in each step, in percent."""
    step_turns: int = STEP_TURNS
    step_time: float = STEP_TIME
    """The shortest that a step lasts, in seconds."""
    guard: Guard = Guard()


class UnitSums(Value):
    """The turns that one unit took on one version in one step. A unit is a user, or a session without one."""

    step: int
    """The index in `Plan.steps` of the step in which the turns began."""
    candidate: bool
    """Whether the version was the candidate, and not stable."""
    turns: int
    """The turns that were answered or failed."""
    failed: int = 0
    """Those that failed or needed the fallback."""
    scored: int = 0
    score: float = 0
    """The sum over the `scored` turns."""
    priced: int = 0
    """The turns that the version's own model answered, at a known price."""
    cost_usd: float = 0
    """The sum over the `priced` turns of their cost, on the rollout's `CostBasis`."""
    timed: int = 0
    """The turns that the version's own model answered from a warm cache."""
    latency_ms: float = 0
    """The sum over the `timed` turns, without their wait in the session's queue."""


class Figure(Value):
    """One figure of both versions in one step, as a mean over units, each of which counts once.

    All amounts are in the figure's own measure: a share of turns, a score, dollars a turn or milliseconds a
    turn. Cost and latency are geometric means. An amount is None where a version has no unit to give it.
    """

    name: FigureName
    candidate_units: int
    stable_units: int
    candidate: float | None = None
    stable: float | None = None
    low: float | None = None
    high: float | None = None
    """The candidate's amount less stable's lies between `low` and `high`."""
    allowed: float | None = None
    """The worst difference that the guard accepts, which is negative for the score. None if it is off."""


class Verdict(Value):
    action: Literal["wait", "widen", "roll_back"]
    reason: str
    """Why, in whole sentences for the operator."""
    turns: int
    """The candidate's turns that count towards the present step's `step_turns`."""
    figures: tuple[Figure, ...]
    """The four figures of the present step or, for a rollback, of the step that showed the regression."""
