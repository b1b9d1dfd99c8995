"""The bodies that ask for a refresh or push a profile."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from app.schemas.common import Body, Name
from app.services.profiles.files.pushed import MAX_PUSHED_FILES
from app.values.epochs import Mode
from app.values.profile import parse_duration
from app.values.rollouts import RefreshRequest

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
