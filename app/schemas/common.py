"""Field types and shapes that several routes share."""

from collections.abc import Callable, Sequence
from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from app.values import pages
from app.values.profile import parse_duration

T = TypeVar("T")
Row = TypeVar("Row")

PRINTABLE = r"^[^\x00-\x1f\x7f]+$"
MAX_NAME_LENGTH = 256
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=PRINTABLE)]
CallId = Annotated[str, Field(min_length=1, max_length=16_384, pattern=PRINTABLE)]
"""A tool call's id. It may be long, because some gateways keep a reasoning signature in it."""
Duration = Annotated[
    float,
    Field(gt=0, le=3650 * 86_400, strict=True),
    BeforeValidator(parse_duration, json_schema_input_type=str | float),
]
"""Seconds, or a text such as "90d", of at most ten years."""


class Body(BaseModel):
    """The base of request bodies, in which an unknown field is an error."""

    model_config = ConfigDict(extra="forbid")


class Page(BaseModel, Generic[T]):
    data: list[T]
    next_cursor: str | None


def page_of(
    rows: Sequence[Row], limit: int, shape: Callable[[Row], T], cursor: Callable[[Row], object]
) -> dict[str, object]:
    """Build a page from `rows`, which were read with `limit + 1` to tell whether another page follows."""
    shown, more = pages.split(rows, limit)
    return {"data": list(map(shape, shown)), "next_cursor": str(cursor(shown[-1])) if more else None}


class UsageOut(BaseModel):
    """The tokens that were used, and their cost. A figure that is unknown is null."""

    input_tokens: int | None = Field(description="The whole prompt, cached tokens included.")
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


class ProblemOut(BaseModel):
    """An error, as RFC 9457 describes."""

    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    code: str
    detail: str
    turn_id: str | None = None
