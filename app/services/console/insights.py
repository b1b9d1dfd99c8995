"""What the console shows: the ledger over time, and one session call by call."""

from enum import StrEnum

from app.services.core import Core
from app.services.runtime.lru import Lru
from app.store import epochs, insights, profiles, relay, sessions, transcript
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Epoch
from app.values.insights import Booking, Loss, Period, SessionLoss, Totals, sum_losses, sum_totals
from app.values.parity import Cause
from app.values.relay import ClientLoss, Saving
from app.values.sessions import Session, TranscriptRow

_HOUR = 3600
_SETTLING = _HOUR
"""A call is booked when it ends, under the time when it began, so a period still grows after its end."""

_LISTED = 6
_CLIENTS_LISTED = 12
_EPOCHS_LISTED = 10
_CALLS_SHOWN = 80
_MESSAGES_SHOWN = 40


class Span(StrEnum):
    HOUR = "1h"
    DAY = "24h"
    WEEK = "7d"
    MONTH = "30d"

    @property
    def periods(self) -> tuple[int, int]:
        """How many periods it has, and the seconds in each."""
        return {"1h": (60, 60), "24h": (48, _HOUR // 2), "7d": (42, 4 * _HOUR), "30d": (30, 24 * _HOUR)}[self]


class Overview(Value):
    span: Span
    periods: list[Period]
    worst: list[SessionLoss]
    newest: list[Booking]
    epochs: list[Epoch]
    clients: list[ClientLoss]
    savings: list[Saving]

    @property
    def totals(self) -> Totals:
        return sum_totals([period.totals for period in self.periods])

    @property
    def losses(self) -> dict[Cause, Loss]:
        """Of the causes that occurred, the most frequent first."""
        found = {cause: [p.losses[cause] for p in self.periods if cause in p.losses] for cause in Cause}
        summed = [(cause, sum_losses(parts)) for cause, parts in found.items() if parts]
        return dict(sorted(summed, key=lambda item: -item[1].breaks))

    @property
    def loss(self) -> Loss:
        return sum_losses(list(self.losses.values()))


class Timeline(Value):
    session: Session
    totals: Totals
    loss: Loss
    earlier: int
    """How many calls came before `calls`."""
    calls: list[Booking]
    lines: list[TranscriptRow]
    """The end of the transcript."""


class Insights:
    def __init__(self, core: Core) -> None:
        self._database = core.database
        self._clock = core.clock
        self._settled: Lru[tuple[str | None, int, int], Period] = Lru(4096)

    async def profiles(self) -> list[str]:
        """The names of all that have been published."""
        return list(await self._database.read(profiles.heads))

    async def epochs(self) -> list[Epoch]:
        """The newest, without their progress, which takes a count of sessions for each."""
        return await self._database.read(lambda tx: epochs.page(tx, None, None, _EPOCHS_LISTED))

    async def sessions(self, wanted: str | None, before: str | None, limit: int) -> list[Session]:
        """Newest first. `wanted` is a session's id or a user."""

        def read(tx: Tx) -> list[Session]:
            if wanted is not None and (session := sessions.find(tx, wanted, None)):
                return [session]
            return sessions.page(tx, before, limit, user_id=wanted)

        return await self._database.read(read)

    async def overview(self, span: Span, profile: str | None) -> Overview:
        count, length = span.periods
        now = self._clock()
        first = (int(now // length) - count + 1) * length
        known = {s: self._settled.get((profile, s, length)) for s in range(first, int(now) + 1, length)}

        def period(tx: Tx, start: int) -> Period:
            stretch = (profile, start, start + length)
            return Period(start, insights.totals(tx, *stretch), insights.losses(tx, *stretch))

        def read(tx: Tx) -> Overview:
            recent = epochs.page(tx, profile, None, 100)
            return Overview(
                span,
                [settled or period(tx, start) for start, settled in known.items()],
                insights.worst_sessions(tx, profile, first, _LISTED),
                insights.newest_breaks(tx, profile, first, _LISTED),
                [epoch for epoch in recent if epoch.created_at >= first and epoch.session_id is None],
                insights.worst_clients(tx, profile, first, _CLIENTS_LISTED),
                relay.savings(tx, profile, first),
            )

        overview = await self._database.read(read)
        for start, found in zip(known, overview.periods, strict=True):
            if start + length + _SETTLING < now:
                self._settled.put((profile, start, length), found)
        return overview

    async def timeline(self, session_id: str, until: int | None = None) -> Timeline:
        def read(tx: Tx) -> Timeline:
            session = sessions.get(tx, session_id, None)
            totals, loss = insights.session_totals(tx, session_id)
            earlier, calls = insights.session_calls(tx, session_id, until, _CALLS_SHOWN)
            lines = transcript.page(
                tx, session_id, session.state.last_message_number - _MESSAGES_SHOWN, _MESSAGES_SHOWN
            )
            return Timeline(session, totals, loss, earlier, calls, lines)

        return await self._database.read(read)
