"""What an operator asks of a refresh, and the reports on it, which are the API's replies too."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import Field

from app.values.base import Value, dumps
from app.values.epochs import Mode
from app.values.guarded import Guard, GuardedRolloutOut
from app.values.replies import Out


class Preview(Value):
    """The version and epoch that a dry run found."""

    version: str
    newest_epoch: int
    """The profile's newest epoch, or 0 if it has none."""


class RefreshRequest(Value):
    profile: str | None = None
    session_id: str | None = None
    mode: Mode = Mode.NEXT_TURN
    deadline: float | None = None
    """The longest that sessions may wait for the refresh, in seconds from now."""
    percent: float = 100
    version: str | None = None
    """A published version to roll out in place of the files."""
    dry_run: bool = False
    preview: Preview | None = None
    """An earlier dry run's result. Nothing is recorded if that is out of date."""
    idempotency_key: str | None = None
    steps: tuple[float, ...] | None = None
    """The shares of a guarded rollout. The three fields below go with it, and None means their default."""
    step_turns: int | None = None
    step_time: float | None = None
    guard: Guard | None = None

    @property
    def share(self) -> float:
        """The percentage of sessions that this request's own epoch covers."""
        return self.steps[0] if self.steps else self.percent

    def due_at(self, now: float) -> float | None:
        """Return when prompts are rebuilt at the latest, or None if they may wait for ever."""
        return now if self.mode is Mode.NEXT_TURN else self.deadline and now + self.deadline

    def digest(self, profile: str) -> str:
        """Return a digest of all that is asked of this profile, by which a repeat is recognised."""
        asked = self.replace(profile=profile, percent=float(self.percent), idempotency_key=None)
        return hashlib.sha256(dumps(asked)).hexdigest()


class RollbackRequest(Value):
    mode: Mode = Mode.NEXT_TURN
    version: str | None = None
    """The version to restore, in place of the recorded one."""
    dry_run: bool = False


class Cost(Value):
    """Tokens prefilled only because of a refresh, and their price above leaving the cache alone."""

    tokens: int | None
    usd: float | None


class VersionFigures(Value):
    """One version's turns since an epoch."""

    version: str
    sessions: int = 0
    turns: int = 0
    """All turns, including the failed ones."""
    failed_turns: int = 0
    scored_turns: int = 0
    mean_score: float | None = None
    latency_p50_ms: int | None = None
    latency_p95_ms: int | None = None
    hit_rate: float | None = None
    cost_per_turn_usd: float | None = None


class CostOut(Out):
    """Tokens prefilled only because of the refresh, and their extra price. Null where it is unknown."""

    tokens: int | None
    usd: float | None


class ChangeOut(Out):
    diff: str = Field(description="A unified diff of the static block, from the version that it replaces.")
    settings: tuple[str, ...] = Field(description="The keys of profile.toml that differ.")
    skills: tuple[str, ...] = Field(description="The skills that were added, removed or edited.")


class _EpochOut(Out):
    profile: str
    session_id: str | None
    version: str
    previous_version: str | None = Field(
        description="The stable version before it, or its one session's version. Null if that is unknown."
    )
    rolls_back: int | None = Field(description="For a rollback, the `first_epoch` of what it undoes.")
    withdrawn: tuple[str, ...] = Field(
        description="The versions that it takes away, such as an earlier candidate."
    )
    mode: Mode
    percent: float
    due_at: datetime | None = Field(description="From then on, a session's next turn rebuilds its prompt.")
    sessions: int = Field(description="The open sessions with a stored prompt that it moves.")
    change: ChangeOut


class RefreshOut(_EpochOut):
    epoch: int | None = Field(description="Null for a dry run.")
    dry_run: bool
    warm_sessions: int
    estimate: CostOut
    estimates: dict[Mode, CostOut] = Field(description="Each mode's cost, if all warm sessions return.")
    other_versions: dict[str, int] = Field(
        description="How many open sessions hold each version other than this one and the previous one."
    )
    warnings: tuple[str, ...] = Field(
        description="For example, skipped files or settings that a rollback keeps."
    )


class RolloutOut(_EpochOut):
    epoch: int
    requested_by: str
    created_at: datetime
    applied: int = Field(description="The running sessions that got its version, by a rebuild or a note.")
    pending: int = Field(description="The open sessions that are still to get it.")
    estimate: CostOut | None
    superseded_by: int | None = Field(description="The epoch that sent its sessions to another version.")
    superseded_at: datetime | None
    first_epoch: int = Field(description="The epoch that began its rollout. A canary's steps share it.")
    can_roll_back: bool
    rollback_version: str | None = Field(
        description="What a rollback would restore. Null if it cannot be done, or must name a version."
    )


class VersionFiguresOut(Out):
    """One version's turns since the epoch. Cancelled and unfinished turns are left out."""

    version: str
    sessions: int
    turns: int = Field(description="All turns, including the failed ones.")
    failed_turns: int
    scored_turns: int = Field(description="The answered turns that have feedback.")
    mean_score: float | None
    latency_p50_ms: int | None = Field(description="The median `total_ms` of the answered turns.")
    latency_p95_ms: int | None
    hit_rate: float | None = Field(description="Cached tokens as a share of input tokens.")
    cost_per_turn_usd: float | None = Field(description="The cost of all turns, per answered turn.")


class RolloutDetailOut(RolloutOut):
    actual: CostOut = Field(description="What the rebuilds and the notes have cost so far.")
    comparison: tuple[VersionFiguresOut, ...] = Field(
        description="The epoch's own version, the previous one, and then any others that took turns."
    )
    rollout: GuardedRolloutOut | None = Field(
        description="The guarded rollout that this epoch started, widened or rolled back."
    )


class CandidateOut(Out):
    version: str
    percent: float
    epoch: int = Field(description="The canary's newest step.")


class ProfileOut(Out):
    name: str
    version: str = Field(description="The version that a new session gets, unless it is in a canary.")
    stable_version: str | None = Field(description="The version of the last full refresh. Null if unknown.")
    candidate: CandidateOut | None
    provider: str
    model: str
    publish: str
    toolsets: tuple[str, ...]
    skills: tuple[str, ...]
    sessions: int = Field(description="Open sessions.")
    source: Literal["folder", "push"]
    retired: bool


class SourceOut(Out):
    profile: str
    source: Literal["folder", "push"]
    version: str = Field(description="The version that a refresh would now roll out.")
    warnings: tuple[str, ...] = Field(description="Files that were skipped.")


class VersionOut(Out):
    id: str
    created_at: datetime
    default: bool
    sessions: int = Field(description="Open sessions whose prompt is built from it.")
