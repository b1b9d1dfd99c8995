"""The ledger's sums and breaks."""

from datetime import datetime
from typing import Literal

import msgspec
from pydantic import BaseModel, Field

from app.errors import Invalid
from app.schemas.common import Page
from app.schemas.turns import DivergenceOut
from app.values.insights import Booking
from app.values.parity import Cause, Excerpt, Run
from app.values.usage import TIMED_CALLS, Dimension, Sums


class SumsOut(BaseModel):
    """Sums over model calls. A figure that no call has is null."""

    calls: int
    unpriced_calls: int = Field(description="Calls that the dollar figures leave out.")
    estimated_calls: int = Field(description="Calls whose usage was estimated. Their cost is in `cost_usd`.")
    breaks: int
    input_tokens: int | None = Field(description="All input, cached tokens included.")
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    lost_tokens: int | None
    hit_rate: float | None = Field(description="Cached tokens as a share of input tokens, without estimates.")
    cost_usd: float | None
    uncached_cost_usd: float | None = Field(
        description="The cost with no cache, and so with no pings or warmings."
    )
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
    client: str | None = Field(default=None, description="Also null for calls that were not relayed.")
    session: str | None = Field(default=None, description="Also null for sessions that were erased.")

    @classmethod
    def of(cls, sums: Sums) -> "GroupOut":
        return cls.model_validate(msgspec.structs.asdict(sums) | sums.group | {"hit_rate": sums.hit_rate})


class FirstTokenOut(BaseModel):
    turns: int = Field(description=f"Streamed turns, among those of the newest {TIMED_CALLS:,} calls.")
    median_ms: float | None = Field(description="From the turn's arrival, with any wait for a warming.")


class WarmingUsageOut(BaseModel):
    """What warming ahead cost, and the time to the first token with and without it."""

    calls: int
    followed: int = Field(description="Warmings whose prompt a turn has read.")
    unpriced_calls: int = Field(description="Warmings that the dollar figures leave out.")
    followed_cost_usd: float | None = Field(description="Their turns would otherwise have paid most of this.")
    unfollowed_cost_usd: float | None = Field(description="This is waste, unless a turn still follows.")
    hit_rate_without: float | None = Field(
        description="The hit rate with no warming. `hit_rate` counts a warmed prompt as a miss and a hit."
    )
    cold_with_warming: FirstTokenOut = Field(description="Turns whose warming met a first prompt or a break.")
    cold_without_warming: FirstTokenOut = Field(description="Turns that met one themselves.")
    already_warm: FirstTokenOut = Field(description="All other turns.")


class UsagePage(Page[GroupOut]):
    total: SumsOut
    warming: WarmingUsageOut | None = Field(
        description="Null if nothing was warmed. The filters `purpose` and `cause` do not apply to it."
    )


class RunOut(BaseModel):
    kind: Literal["same", "removed", "added"]
    text: str


class ExcerptOut(BaseModel):
    """What changed between two requests, with a little of the text around it."""

    runs: list[RunOut]
    partial: bool = Field(description="Whether there may be more changes than `runs` shows.")


class BreakOut(BaseModel):
    """A call that could not reuse all that the provider had cached."""

    session_id: str | None = Field(description="Null if the session was erased.")
    created_at: datetime
    cause: Cause
    client: str | None = Field(description="The program that made a relayed call.")
    lost_tokens: int | None
    lost_usd: float | None
    divergence: DivergenceOut | None
    excerpt: ExcerptOut | None = Field(description="Only an admin gets one of a profile's own prompt.")

    @classmethod
    def of(cls, call: Booking) -> "BreakOut":
        more = {
            "created_at": call.at,
            "divergence": call.verdict and call.verdict.divergence,
            "excerpt": call.excerpt and _in_runs(call.excerpt),
        }
        return cls.model_validate(msgspec.structs.asdict(call) | more, from_attributes=True)


def _in_runs(excerpt: Excerpt) -> Excerpt:
    """Give runs to an excerpt of the first release, which kept the text around the first changed byte."""
    if not (excerpt.before or excerpt.after):
        return excerpt
    runs = (Run("same", excerpt.shared), Run("removed", excerpt.before), Run("added", excerpt.after))
    return Excerpt(runs=runs, partial=True)


def dimensions(group_by: list[str]) -> tuple[Dimension, ...]:
    """Parse `group_by`, which may be a repeated parameter or a list with commas."""
    names = dict.fromkeys(name.strip() for item in group_by for name in item.split(",") if name.strip())
    try:
        return tuple(map(Dimension, names))
    except ValueError:
        raise Invalid("invalid_request", f"group_by: choose among {', '.join(Dimension)}.") from None
