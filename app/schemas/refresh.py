"""The bodies that ask for a refresh or a rollback, or push a profile."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from app.schemas.common import Body, Duration, Name
from app.services.profiles.files.pushed import MAX_PUSHED_FILES
from app.values.epochs import Mode
from app.values.guarded import STEP_TIME, STEP_TURNS, Guard
from app.values.profile import parse_duration
from app.values.rollouts import RefreshRequest, RollbackRequest

_StepTime = Annotated[
    float,
    Field(ge=0, le=3650 * 86_400, strict=True),
    BeforeValidator(parse_duration, json_schema_input_type=str | float),
]
_Percent = Annotated[float, Field(gt=0, le=100, strict=True)]
_Margin = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
_MAX_STEPS = 20
_USUAL = Guard()


class GuardIn(Body):
    """How much worse than stable the candidate may be. Null leaves a figure unguarded."""

    failures: _Margin | None = Field(
        default=_USUAL.failures, le=1, description="The rise in the share of turns that fail."
    )
    score: _Margin | None = Field(default=_USUAL.score, le=2, description="The fall in the mean score.")
    cost: _Margin | None = Field(
        default=_USUAL.cost, le=1000, description="The rise in a turn's cost, as a share of stable's."
    )
    latency: _Margin | None = Field(
        default=_USUAL.latency, le=1000, description="The rise in a turn's duration, as a share of stable's."
    )


class RefreshIn(Body):
    profile: Name | None = Field(default=None, description="Default: the session's, or `default`.")
    session_id: Name | None = Field(default=None, description="Refresh this session alone.")
    mode: Mode = Mode.NEXT_TURN
    deadline: Duration | None = Field(
        default=None, description='For `when_cold` and `append`: the longest wait, such as "1h".'
    )
    percent: float = Field(default=100, gt=0, le=100, strict=True, description="The share of sessions.")
    version: Name | None = Field(default=None, description="Roll this version out in place of the files.")
    dry_run: bool = False
    steps: tuple[_Percent, ...] | None = Field(
        default=None, max_length=_MAX_STEPS, description="A guarded rollout's shares, such as [5, 25, 100]."
    )
    step_turns: int | None = Field(
        default=None,
        ge=1,
        le=10**9,
        strict=True,
        description=f"The turns that the candidate must take in each step. Default: {STEP_TURNS}.",
    )
    step_time: _StepTime | None = Field(
        default=None, description=f"The shortest that a step lasts. Default: {STEP_TIME:g} seconds."
    )
    guard: GuardIn | None = None

    def request(self, idempotency_key: str | None = None) -> RefreshRequest:
        guard = None if self.guard is None else Guard(**dict(self.guard))
        return RefreshRequest(**dict(self), idempotency_key=idempotency_key).replace(guard=guard)


class RollbackIn(Body):
    mode: Mode = Mode.NEXT_TURN
    version: Name | None = Field(default=None, description="Default: the stable version before the epoch.")
    dry_run: bool = False

    def request(self) -> RollbackRequest:
        return RollbackRequest(**dict(self))


class PushIn(Body):
    files: dict[str, str] = Field(
        max_length=MAX_PUSHED_FILES,
        description="Each file's text, by its path. Without `profile.toml`, the settings stay.",
    )
