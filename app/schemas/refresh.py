"""Refreshes, profiles and their versions."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from app.schemas.common import Body, Name, moment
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
    percent: float = Field(default=100, gt=0, le=100, strict=True, description="The cohort's size.")
    version: Name | None = Field(default=None, description="Roll this version out in place of the files.")
    dry_run: bool = False

    def request(self) -> RefreshRequest:
        return RefreshRequest(**dict(self))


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
    estimates: dict[Mode, CostOut] = Field(description="For each mode, if all warm sessions come back.")
    warnings: list[str] = Field(description="Files that were skipped, or read in a guessed encoding.")


class RolloutOut(_EpochOut):
    epoch: int
    requested_by: str
    created_at: _Moment
    applied: int
    pending: int
    estimate: CostOut | None


class RolloutDetailOut(RolloutOut):
    actual: CostOut = Field(description="What the rebuilds have cost so far, by the provider's counts.")


class ProfileOut(_Out):
    name: str
    version: str = Field(description="What a new session outside any cohort gets.")
    provider: str
    model: str
    publish: str
    toolsets: list[str]
    skills: list[str]
    sessions: int = Field(description="Open sessions.")


class VersionOut(_Out):
    id: str
    created_at: _Moment
    default: bool
    sessions: int = Field(description="Open sessions whose prompt is built from it.")
