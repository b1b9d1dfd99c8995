"""Refreshes, profiles and their versions."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from app.schemas.common import Body, Name, moment
from app.services.profiles.files.pushed import MAX_PUSHED_FILES
from app.values.epochs import Mode
from app.values.profile import parse_duration
from app.values.rollouts import RefreshRequest

_Moment = Annotated[datetime, BeforeValidator(lambda at: moment(at) if isinstance(at, int | float) else at)]
_Duration = Annotated[
    float,
    Field(gt=0, le=3650 * 86_400, strict=True),
    BeforeValidator(parse_duration, json_schema_input_type=str | float),
]


class RefreshIn(Body):
    profile: Name | None = Field(default=None, description="Default: the session's, or `default`.")
    session_id: Name | None = Field(default=None, description="Refresh this session alone.")
    mode: Mode = Mode.NEXT_TURN
    deadline: _Duration | None = Field(
        default=None, description='For `when_cold` and `append`: the longest wait, such as "1h".'
    )
    percent: float = Field(default=100, gt=0, le=100, strict=True, description="The share of sessions.")
    version: Name | None = Field(default=None, description="Roll this version out in place of the files.")
    dry_run: bool = False

    def request(self, idempotency_key: str | None = None) -> RefreshRequest:
        return RefreshRequest(**dict(self), idempotency_key=idempotency_key)


class PushIn(Body):
    files: dict[str, str] = Field(
        max_length=MAX_PUSHED_FILES,
        description="Each file's text, by its path. Without `profile.toml`, the settings stay.",
    )


class _Out(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class CostOut(_Out):
    """Tokens prefilled only because of the refresh, and their extra price. Null where it is unknown."""

    tokens: int | None
    usd: float | None


class ChangeOut(_Out):
    diff: str = Field(description="A unified diff of the static block, from `previous_version`.")
    settings: list[str] = Field(description="The keys of profile.toml that differ.")
    skills: list[str] = Field(description="The skills that were added, removed or edited.")


class _EpochOut(_Out):
    profile: str
    session_id: str | None
    version: str
    previous_version: str | None
    mode: Mode
    percent: float
    due_at: _Moment | None = Field(description="From then on, a session's next turn rebuilds its prompt.")
    sessions: int = Field(description="The open sessions with a stored prompt that it covers.")
    change: ChangeOut


class RefreshOut(_EpochOut):
    epoch: int | None = Field(description="Null for a dry run.")
    dry_run: bool
    warm_sessions: int
    estimate: CostOut
    estimates: dict[Mode, CostOut] = Field(description="Each mode's cost, if all warm sessions return.")
    warnings: list[str] = Field(description="For example, skipped files or settings that a rollback keeps.")


class RolloutOut(_EpochOut):
    epoch: int
    requested_by: str
    created_at: _Moment
    applied: int = Field(description="The running sessions that got its version, by a rebuild or a note.")
    pending: int = Field(description="The open sessions that are still to get it.")
    estimate: CostOut | None
    superseded_by: int | None = Field(description="The epoch that sent its sessions to another version.")
    superseded_at: _Moment | None


class VersionFiguresOut(_Out):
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
    comparison: list[VersionFiguresOut] = Field(
        description="The epoch's own version, the previous one, and then any others that took turns."
    )


class ProfileOut(_Out):
    name: str
    version: str = Field(description="The version that a new session gets, unless it is in a canary.")
    provider: str
    model: str
    publish: str
    toolsets: list[str]
    skills: list[str]
    sessions: int = Field(description="Open sessions.")
    source: Literal["folder", "push"]
    retired: bool


class SourceOut(_Out):
    profile: str
    source: Literal["folder", "push"]
    version: str = Field(description="The version that a refresh would now roll out.")
    warnings: list[str] = Field(description="Files that were skipped.")


class VersionOut(_Out):
    id: str
    created_at: _Moment
    default: bool
    sessions: int = Field(description="Open sessions whose prompt is built from it.")
