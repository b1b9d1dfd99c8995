"""Tokens that let a browser use one session."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from app.schemas.common import Body
from app.values.profile import parse_duration

MAX_SECONDS = 24 * 3600


class TokenIn(Body):
    expires_in: Annotated[
        float,
        Field(gt=0, le=MAX_SECONDS, strict=True),
        BeforeValidator(parse_duration, json_schema_input_type=float | str),
    ] = Field(default=900, description='Seconds, or a duration such as "5m". At most a day.')
    approve: bool = Field(default=False, strict=True, description="Whether its holder may send `approvals`.")


class TokenOut(BaseModel):
    token: str = Field(description="Shown only here. Send it as `Authorization: Bearer`.")
    session_id: str
    expires_at: datetime
