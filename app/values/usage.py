"""Sums over the ledger."""

from enum import StrEnum

from app.values.base import Value


class Dimension(StrEnum):
    DAY = "day"
    TENANT = "tenant"
    PROFILE = "profile"
    VERSION = "version"
    MODEL = "model"
    CAUSE = "cause"
    PURPOSE = "purpose"


class UsageQuery(Value):
    group_by: tuple[Dimension, ...] = ()
    since: float | None = None
    until: float | None = None
    tenant: str | None = None
    profile: str | None = None


class Sums(Value):
    """A sum is None when no call in it has that figure."""

    group: dict[str, str | None]
    calls: int
    unpriced_calls: int
    breaks: int
    input_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    lost_tokens: int | None
    hit_rate: float | None
    cost_usd: float | None
    uncached_cost_usd: float | None
    saved_usd: float | None
    lost_usd: float | None


class UsageReport(Value):
    rows: list[Sums]
    total: Sums
