"""What the console shows of many sessions. Its sums are those of `GET /usage`."""

import asyncio
from collections.abc import Hashable
from enum import StrEnum

from cachetools import LRUCache

from app.services.core import Core
from app.services.relay.savings import MAX_CALLS, Savings
from app.store import epochs, insights, profiles, sessions, usage, warmings
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Epoch
from app.values.insights import Booking, Period, SessionSums
from app.values.relay import Saving
from app.values.sessions import Session
from app.values.usage import (
    IDLE,
    BreakOrder,
    Dimension,
    Rank,
    Sums,
    UsageQuery,
    WarmingReport,
    added,
    added_by,
)

_HOUR = 3600
_SETTLING = _HOUR
"""How long a period may still grow after its end, since a call is booked under the time it began."""

_LISTED = 6
_CLIENTS_LISTED = 12
_GROUPS = (Dimension.PROFILE, Dimension.PURPOSE, Dimension.CAUSE)


class Span(StrEnum):
    HOUR = "1h"
    DAY = "24h"
    WEEK = "7d"
    MONTH = "30d"

    @property
    def periods(self) -> tuple[int, int]:
        """The number of periods in the span, and the seconds in each."""
        return {"1h": (60, 60), "24h": (48, _HOUR // 2), "7d": (42, 4 * _HOUR), "30d": (30, 24 * _HOUR)}[self]


class Overview(Value):
    span: Span
    periods: list[Period]
    worst: list[SessionSums]
    newest: list[Booking]
    epochs: list[Epoch]
    clients: list[Sums]
    savings: list[Saving]
    warming: WarmingReport | None
    most_replayed: int = MAX_CALLS

    @property
    def totals(self) -> Sums:
        return added(self._groups)

    @property
    def purposes(self) -> dict[str, Sums]:
        """The sums by purpose, the most frequent first."""
        return dict(sorted(added_by(Dimension.PURPOSE, self._groups).items(), key=lambda row: -row[1].calls))

    @property
    def losses(self) -> dict[str, Sums]:
        """The sums by cause of break, the most frequent first."""
        return dict(sorted(added_by(Dimension.CAUSE, self._groups).items(), key=lambda row: -row[1].breaks))

    @property
    def kept_warm(self) -> list[str]:
        """The profiles that paid for pings or idle summaries."""
        upkeep = [sums for sums in self._groups if sums.group[Dimension.PURPOSE] in IDLE]
        return list(added_by(Dimension.PROFILE, upkeep))

    @property
    def _groups(self) -> list[Sums]:
        return [group for period in self.periods for group in period.groups]


class Insights:
    def __init__(self, core: Core, savings: Savings) -> None:
        self._savings = savings
        self._core = core
        self._database = core.database
        self._settled: LRUCache[Hashable, Period] = LRUCache(4096)

    async def profiles(self) -> dict[str, bool]:
        """Return every profile, even one that is only a folder so far, and whether it is retired."""
        folders = await asyncio.to_thread(self._core.profiles.sources.folders.names)

        def read(tx: Tx) -> dict[str, bool]:
            found = {name: profiles.standing(tx, name) for name in sorted({*folders, *profiles.heads(tx)})}
            return {name: standing is not None and standing.retired for name, standing in found.items()}

        return await self._database.read(read)

    async def sessions(
        self, text: str, before: str | None, limit: int, **filters: str | None
    ) -> list[Session]:
        """Find sessions, newest first, by part of an id, a user, a key or a title, or by a shortened id."""
        text = text.strip().removeprefix("ses_\N{HORIZONTAL ELLIPSIS}")

        def read(tx: Tx) -> list[Session]:
            if not text:
                return sessions.page(tx, before, limit, **filters)
            if session := sessions.find(tx, text, filters.get("tenant")):
                return [session]
            return insights.search(tx, text, before, limit, **filters)

        return await self._database.read(read)

    async def behind(
        self, query: UsageQuery, rank: Rank, offset: int, limit: int
    ) -> tuple[Sums, list[SessionSums]]:
        """Return the ledger's sums for a query, and a page of the sessions that make them up."""
        return await self._database.read(
            lambda tx: (
                usage.sums(tx, query)[0],
                _with_sessions(tx, usage.by_session(tx, query, rank, offset, limit)),
            )
        )

    async def overview(self, span: Span, profile: str | None) -> Overview:
        count, length = span.periods
        now = self._core.clock()
        first = (int(now // length) - count + 1) * length
        # An estimate can be replaced at any later time, so a kept period holds only while its estimates do.
        estimates = await self._database.read(lambda tx: usage.estimates(tx, first, length))
        keys = {s: (profile, s, length, estimates.get(s)) for s in range(first, int(now) + 1, length)}
        known = {start: self._settled.get(key) for start, key in keys.items()}
        whole = UsageQuery(since=first, profile=profile)

        def period(tx: Tx, start: int) -> Period:
            query = whole.replace(group_by=_GROUPS, since=start, until=start + length)
            return Period(start, usage.sums(tx, query, limit=None))

        savings = await self._savings.since(first, profile)

        def read(tx: Tx) -> Overview:
            recent = epochs.page(tx, profile, None, 100)
            worst = usage.by_session(tx, whole, Rank.LOSS, 0, _LISTED + 1, breaks=True)
            return Overview(
                span,
                [settled or period(tx, start) for start, settled in known.items()],
                [row for row in _with_sessions(tx, worst) if row.session and row.sums.lost_tokens][:_LISTED],
                usage.breaks(tx, whole, BreakOrder.TIME, None, _LISTED),
                [epoch for epoch in recent if epoch.created_at >= first and epoch.session_id is None],
                usage.breaks_by_client(tx, whole, _CLIENTS_LISTED),
                savings,
                warmings.report(tx, whole),
            )

        overview = await self._database.read(read)
        for start, found in zip(known, overview.periods, strict=True):
            if start + length + _SETTLING < now:
                self._settled[keys[start]] = found
        return overview


def _with_sessions(tx: Tx, groups: list[Sums]) -> list[SessionSums]:
    return [
        SessionSums(sessions.find(tx, id_, None) if (id_ := sums.group["session"]) else None, sums)
        for sums in groups
    ]
