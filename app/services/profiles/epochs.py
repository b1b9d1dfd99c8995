"""Decides which epochs cover a session, and when they apply. Pure functions."""

import hashlib
from collections.abc import Sequence

from app.values.base import Value
from app.values.epochs import Epoch, Head, Mode
from app.values.parity import Timing

BUCKETS = 10_000


class Pending(Value):
    """All of a session's unapplied epochs, folded into one."""

    epoch: int
    version: str
    due_at: float | None
    urgent: bool
    newest_append: int
    """The newest epoch in mode `append`, or 0."""


def bucket(lineage: str) -> int:
    return int.from_bytes(hashlib.sha256(lineage.encode()).digest()[:8]) % BUCKETS


def bucket_of(tenant: str, user: str | None, lineage: str) -> int:
    """Draw a session's bucket: by its user if it has one, so that one person meets one prompt."""
    return bucket(f"{tenant}\n{user}" if user else lineage)


def cohort_size(percent: float) -> int:
    """Return how many hash buckets a canary covers. They are the first ones, so a wider canary keeps them."""
    return round(percent * BUCKETS / 100)


def _in_cohort(epochs: Sequence[Epoch], bucket: int) -> list[Epoch]:
    return [epoch for epoch in epochs if bucket < cohort_size(epoch.percent)]


def fold(epochs: Sequence[Epoch], bucket: int) -> Pending | None:
    """Combine epochs into the newest version at the earliest due time, so that none delays an urgent one."""
    covering = [epoch for epoch in _in_cohort(epochs, bucket) if epoch.mode is not Mode.NEW_SESSIONS]
    if not covering:
        return None
    return Pending(
        epoch=covering[-1].number,
        version=covering[-1].version,
        due_at=min((epoch.due_at for epoch in covering if epoch.due_at is not None), default=None),
        urgent=any(epoch.mode is Mode.NEXT_TURN for epoch in covering),
        newest_append=max((epoch.number for epoch in covering if epoch.mode is Mode.APPEND), default=0),
    )


def first_version(head: Head, since_default: Sequence[Epoch], bucket: int) -> str:
    """Return the version of a session's first prompt."""
    covering = _in_cohort(since_default, bucket)
    return covering[-1].version if covering else head.default_version


def timing(pending: Pending | None, now: float, *, free: bool) -> Timing | None:
    """Return how pending epochs apply at this boundary, if at all. `free` means the cache is lost anyway."""
    if pending is None:
        return None
    if pending.urgent:
        return Timing.FORCED
    if free:
        return Timing.WAITED
    return Timing.FORCED if pending.due_at is not None and pending.due_at <= now else None
