"""A guarded rollout: its plan, what the guard reads and decides, its record, and its form in the API."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from app.values.base import Value
from app.values.epochs import Mode
from app.values.replies import Out

STEP_TURNS = 500
STEP_TIME = 600.0

FigureName = Literal["failures", "score", "cost", "latency"]
CostBasis = Literal["base", "warm", "whole"]
"""Which of a turn's costs are compared: those that the difference between the two versions can move.

`base` is `pricing.base_cost`. `warm` is what the turn's calls cost, less what they lost to a rebuild or an
expiry. `whole` also has the expiries, the summaries and the pings.
"""
State = Literal["running", "complete", "rolled_back", "superseded"]
Action = Literal["start", "widen", "complete", "roll_back", "supersede"]

_STATE_AFTER: dict[Action, State] = {
    "start": "running",
    "widen": "running",
    "complete": "complete",
    "roll_back": "rolled_back",
    "supersede": "superseded",
}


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
    """The candidate's figure minus stable's lies between `low` and `high`."""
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


class Decision(Value):
    """Something that the guard or an operator did to a rollout, and the epoch that carried it out."""

    action: Action
    epoch: int
    at: float
    percent: float
    """The share that the rollout had reached by then."""
    reason: str
    automatic: bool = False
    figures: tuple[Figure, ...] = ()


class GuardedRollout(Value):
    """What was asked for, and all that has been decided. The first decision is the start."""

    profile: str
    version: str
    stable_version: str
    mode: Mode
    deadline: float | None
    """The longest that sessions may wait for each step, in seconds from its start."""
    plan: Plan
    cost_basis: CostBasis
    decisions: tuple[Decision, ...]
    obstacle: str | None = None
    """Why the guard could not apply its latest verdict."""

    @property
    def epoch(self) -> int:
        return self.decisions[0].epoch

    @property
    def latest(self) -> Decision:
        return self.decisions[-1]

    @property
    def state(self) -> State:
        return _STATE_AFTER[self.latest.action]

    @property
    def steps_taken(self) -> list[Decision]:
        return [each for each in self.decisions if each.action in ("start", "widen", "complete")]

    def after(self, decision: Decision) -> "GuardedRollout":
        return self.replace(decisions=(*self.decisions, decision), obstacle=None)


class GuardOut(Out):
    """How much worse than stable the candidate may be. Null means that the figure is not guarded."""

    failures: float | None
    score: float | None
    cost: float | None
    latency: float | None


class FigureOut(Out):
    """One figure of both versions in one step: a share of turns, a score, dollars or milliseconds."""

    name: FigureName
    candidate: float | None
    stable: float | None
    candidate_units: int = Field(description="The users, and sessions without one, that it rests on.")
    stable_units: int
    low: float | None = Field(description="The candidate's figure minus stable's is from `low` to `high`.")
    high: float | None
    allowed: float | None = Field(description="The worst difference that the guard accepts.")


class DecisionOut(Out):
    action: Action
    epoch: int = Field(description="The epoch that carried it out.")
    at: datetime
    percent: float = Field(description="The share that the rollout had reached with it.")
    reason: str
    automatic: bool = Field(description="Whether the guard decided, and not an operator.")
    figures: tuple[FigureOut, ...] = Field(description="What the guard decided on.")


class GuardedRolloutOut(Out):
    epoch: int = Field(description="The epoch that started it.")
    state: State
    percent: float = Field(description="The share of its present step, or of the last that it reached.")
    reason: str = Field(description="What it waits for, or why it ended.")
    version: str
    stable_version: str = Field(description="The version that it is compared with.")
    steps: tuple[float, ...]
    step_turns: int
    step_time: float = Field(description="In seconds.")
    guard: GuardOut
    step_started_at: datetime
    turns: int | None = Field(description="The turns that count towards `step_turns`, while it runs.")
    figures: tuple[FigureOut, ...] = Field(description="As they stand, or as the guard last recorded them.")
    decisions: tuple[DecisionOut, ...] = Field(description="Oldest first.")
