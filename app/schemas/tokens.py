"""Tokens that let a browser use one session, or all of one user's."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from app.schemas.common import Body, Name
from app.values.profile import parse_duration
from app.values.sessions import DEFAULT

MAX_SECONDS = 24 * 3600


class TokenIn(Body):
    expires_in: Annotated[
        float,
        Field(gt=0, le=MAX_SECONDS, strict=True),
        BeforeValidator(parse_duration, json_schema_input_type=float | str),
    ] = Field(default=900, description='Seconds, or a duration such as "5m". At most a day.')
    approve: bool = Field(default=False, strict=True, description="Whether its holder may send `approvals`.")


class UserTokenIn(TokenIn):
    profile: Name = DEFAULT


class _Issued(BaseModel):
    token: str = Field(description="Shown only here. Send it as `Authorization: Bearer`.")
    expires_at: datetime


class TokenOut(_Issued):
    session_id: str


class UserTokenOut(_Issued):
    user: str
    profile: str
