"""What is asked of the ledger, and its sums."""

from collections.abc import Sequence
from enum import StrEnum

from app.values.base import Value
from app.values.calls import Purpose

IDLE = frozenset((Purpose.KEEP_WARM, Purpose.IDLE_SUMMARY))
"""The calls that the service makes by itself during a pause."""
UPKEEP = (*IDLE, Purpose.WARM)
"""Without a cache there would be no such calls, so all that they cost comes off its saving."""
TIMED_CALLS = 5000
"""First-token times are those of the turns behind so many of the newest calls."""


class Dimension(StrEnum):
    DAY = "day"
    TENANT = "tenant"
    USER = "user"
    PROFILE = "profile"
    VERSION = "version"
    MODEL = "model"
    CAUSE = "cause"
    PURPOSE = "purpose"
    CLIENT = "client"
    SESSION = "session"


class BreakOrder(StrEnum):
    """Whether a list of breaks has the newest or the dearest first."""

    TIME = "time"
    COST = "cost"


class Rank(StrEnum):
    """The figure by which a list of sessions is sorted, largest first."""

    COST = "cost"
    SAVING = "saving"
    LOSS = "loss"
    UNCACHED = "uncached"
    UNPRICED = "unpriced"


class UsageQuery(Value):
    group_by: tuple[Dimension, ...] = ()
    since: float | None = None
    until: float | None = None
    tenant: str | None = None
    profile: str | None = None
    user: str | None = None
    session_id: str | None = None
    cause: str | None = None
    purpose: str | None = None
    client: str | None = None


class Sums(Value):
    """The sums over a group of calls. A sum is None if no call in the group has that figure."""

    group: dict[str, str | None]
    calls: int = 0
    unpriced_calls: int = 0
    estimated_calls: int = 0
    breaks: int = 0
    input_tokens: int | None = None
    reported_tokens: int | None = None
    """The input of the calls that reported their cached tokens, so that a silent provider is no miss."""
    reported_cached_tokens: int | None = None
    """The cached part of that input. Neither figure includes estimates."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    lost_tokens: int | None = None
    cost_usd: float | None = None
    uncached_cost_usd: float | None = None
    saved_usd: float | None = None
    lost_usd: float | None = None

    @property
    def hit_rate(self) -> float | None:
        return (self.reported_cached_tokens or 0) / self.reported_tokens if self.reported_tokens else None


def added(parts: Sequence[Sums]) -> Sums:
    known = {
        name: [figure for part in parts if (figure := getattr(part, name)) is not None]
        for name in Sums.__struct_fields__[1:]
    }
    return Sums({}, **{name: sum(figures) for name, figures in known.items() if figures})


def added_by(dimension: Dimension, parts: Sequence[Sums]) -> dict[str, Sums]:
    """Add up the parts for each value of the dimension. Those without a value are left out."""
    values = sorted({value for part in parts if (value := part.group[dimension])})
    return {value: added([part for part in parts if part.group[dimension] == value]) for value in values}


class FirstToken(Value):
    turns: int
    median_ms: float | None


class WarmingReport(Value):
    """What warming ahead cost and gained. `schemas.usage.WarmingUsageOut` explains the fields."""

    calls: int
    followed: int
    unpriced_calls: int
    followed_cost_usd: float | None
    unfollowed_cost_usd: float | None
    hit_rate_without: float | None
    cold_with_warming: FirstToken
    cold_without_warming: FirstToken
    already_warm: FirstToken


class UsageReport(Value):
    rows: list[Sums]
    total: Sums
    warming: WarmingReport | None
