"""A guarded rollout as it is recorded, and as the API shows it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from app.values.base import Value
from app.values.epochs import Mode
from app.values.guard import CostBasis, Figure, FigureName, Plan
from app.values.replies import Out

State = Literal["running", "complete", "rolled_back", "superseded"]
Action = Literal["start", "widen", "complete", "roll_back", "supersede"]

_STATE_AFTER: dict[Action, State] = {
    "start": "running",
    "widen": "running",
    "complete": "complete",
    "roll_back": "rolled_back",
    "supersede": "superseded",
}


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
    low: float | None = Field(description="The candidate's amount less stable's is from `low` to `high`.")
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
