"""The body that asks for a rehearsal."""

from pydantic import Field

from app.schemas.common import Body, Name
from app.values.rehearsals import DEFAULT_TURNS, DEFAULT_USD, MAX_QUESTION_CHARS, MAX_TURNS, RehearsalRequest


class RehearsalIn(Body):
    profile: Name | None = Field(default=None, description="Default: `default`.")
    version: Name | None = Field(default=None, description="Default: the one that a refresh would roll out.")
    turns: int = Field(
        default=DEFAULT_TURNS, ge=1, le=MAX_TURNS, strict=True, description="The size of the sample."
    )
    max_usd: float = Field(
        default=DEFAULT_USD,
        gt=0,
        allow_inf_nan=False,
        strict=True,
        description="The most that it may spend, the judge's calls included.",
    )
    judge: str | None = Field(
        default=None,
        max_length=MAX_QUESTION_CHARS,
        pattern=r"\S",
        description="A question by which the profile's judge compares each pair of replies.",
    )

    def request(self) -> RehearsalRequest:
        return RehearsalRequest(**dict(self))
