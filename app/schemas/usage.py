"""The ledger's sums."""

from datetime import UTC, datetime

import msgspec
from pydantic import BaseModel, Field

from app.errors import Invalid
from app.schemas.common import Page
from app.values.usage import Dimension, Sums


class SumsOut(BaseModel):
    """Sums over model calls. A figure that no call reported is null."""

    calls: int
    unpriced_calls: int = Field(description="Calls that the dollar figures leave out.")
    breaks: int
    input_tokens: int | None = Field(description="All input, cached tokens included.")
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    lost_tokens: int | None
    hit_rate: float | None = Field(description="Cached tokens as a share of input tokens.")
    cost_usd: float | None
    uncached_cost_usd: float | None = Field(description="The cost with no cache, and so with no pings.")
    saved_usd: float | None
    lost_usd: float | None = Field(description="What the breaks cost.")


class GroupOut(SumsOut):
    """The sums of one group. The fields that the request did not group by are null."""

    day: str | None = None
    tenant: str | None = None
    user: str | None = Field(default=None, description="Also null for sessions that were erased.")
    profile: str | None = None
    version: str | None = None
    model: str | None = None
    cause: str | None = None
    purpose: str | None = None

    @classmethod
    def of(cls, sums: Sums) -> "GroupOut":
        return cls.model_validate(msgspec.structs.asdict(sums) | sums.group | {"hit_rate": sums.hit_rate})


class UsagePage(Page[GroupOut]):
    total: SumsOut


def dimensions(group_by: list[str]) -> tuple[Dimension, ...]:
    """Parse `group_by`, which may be a repeated parameter or a list with commas."""
    names = dict.fromkeys(name.strip() for item in group_by for name in item.split(",") if name.strip())
    try:
        return tuple(map(Dimension, names))
    except ValueError:
        raise Invalid("invalid_request", f"group_by: choose among {', '.join(Dimension)}.") from None


def seconds(at: datetime | None) -> float | None:
    """Convert a time to seconds since 1970. One without a zone is in UTC."""
    return None if at is None else at.replace(tzinfo=at.tzinfo or UTC).timestamp()
