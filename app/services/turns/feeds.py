"""A turn's events. Readers keep only a position in one shared list, so a slow one costs no memory."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from app.errors import NotFound, StoreUnavailable
from app.services.turns.records import TurnRecords
from app.services.turns.replay import announced, events_of
from app.values.events import Event, NoticeGiven, TextDelta, TurnFinished, TurnStarted
from app.values.sessions import Caller
from app.values.turns import Status, Turn, TurnError

QUIET_SECONDS = 3
_POLL_SECONDS = 0.1
MAX_BATCH = 256
STORED_IDS = 1_000_000_000
"""Stored events have ids above this, so that no replica takes one for a place among the live events."""


Batch = list[tuple[int, Event]]
"""Pairs of an event's id and the event."""


@dataclass(frozen=True, eq=False)
class Encoded:
    """An event as it is sent in one protocol."""

    protocol: Hashable
    event: Event
    data: bytes


class Feed(Protocol):
    turn: Turn
    """The turn as this replica last saw it."""
    being_sent: Counter[Encoded]
    """The large events that are being sent, which other readers may share, each with its count of readers."""

    async def result(self) -> Turn: ...

    async def read(self, after: int) -> Batch:
        """Wait for the events that follow the id `after`, or return none once the turn has long been quiet.

        The last event is `turn.finished`, which a reader who asks for more gets again.
        """


class LiveFeed:
    """The events of a turn that runs on this replica."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.being_sent: Counter[Encoded] = Counter()
        self._events: list[Event] = [TurnStarted(turn)]
        self._loop = asyncio.get_running_loop()
        self._waiting: list[asyncio.Future[None]] = []
        self._quiet_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._finished = asyncio.Event()

    def emit(self, event: Event) -> None:
        self._events.append(event)
        self._wake()

    def finish(self, turn: Turn) -> None:
        self.turn = turn
        self.emit(TurnFinished(turn))
        self._finished.set()
        if self._timer is not None:
            self._timer.cancel()

    @property
    def weight(self) -> int:
        """The approximate number of bytes that the events take."""
        return sum(
            [200 + len(event.text if isinstance(event, TextDelta) else repr(event)) for event in self._events]
        )

    async def result(self) -> Turn:
        await self._finished.wait()
        return self.turn

    async def read(self, after: int) -> Batch:
        events = self._events
        if after >= len(events):
            if isinstance(events[-1], TurnFinished):
                return [(len(events), events[-1])]
            if not self._waiting:
                self._quiet_at = self._loop.time() + QUIET_SECONDS
                self._timer = self._timer or self._loop.call_later(QUIET_SECONDS, self._check_quiet)
            self._waiting.append(news := self._loop.create_future())
            await news
        return list(enumerate(events[after : after + MAX_BATCH], after + 1))

    def _wake(self) -> None:
        while self._waiting:
            if not (news := self._waiting.pop()).done():
                news.set_result(None)

    def _check_quiet(self) -> None:
        """Wake the readers after a silence. All waits share one timer, since one for each costs too much."""
        self._timer = None
        if (left := self._quiet_at - self._loop.time()) > 0:
            self._timer = self._loop.call_later(left, self._check_quiet)
        else:
            self._wake()


class StoredFeed:
    """The events of a turn that has ended or runs elsewhere. Each step comes whole, once it is stored."""

    def __init__(self, turn: Turn, records: TurnRecords) -> None:
        self.turn = turn
        self.being_sent: Counter[Encoded] = Counter()
        self._records = records
        self._replayed: tuple[Turn | None, list[Event]] = None, []

    def update(self, turn: Turn) -> None:
        """Keep a newly read copy of the turn, unless a slow read would make a finished turn run again."""
        if turn != self.turn and (turn.status.finished or not self.turn.status.finished):
            self.turn = turn

    async def result(self) -> Turn:
        while not self.turn.status.finished:
            await self._poll()
        return self.turn

    async def read(self, after: int) -> Batch:
        if after == 0:
            return [(1, TurnStarted(self.turn))]
        try:
            async with asyncio.timeout(QUIET_SECONDS):
                return await self._next(after)
        except TimeoutError:
            pass
        except StoreUnavailable as outage:  # the turn itself may well outlast it
            await asyncio.sleep(outage.retry_after or 0)
        return []

    async def _next(self, after: int) -> Batch:
        """Wait for the events that follow the id `after`."""
        if 1 < after < STORED_IDS:  # the client has some live pieces, so only the whole turn is safe to send
            return [(after + 1, TurnFinished(await self.result()))]
        seen = max(after - STORED_IDS, 0)
        while True:
            turn = self.turn
            events = await self._replay(turn)
            if turn.status.finished:
                seen = min(seen, len(events) - 1)
            if seen < len(events):
                return list(enumerate(events[seen : seen + MAX_BATCH], STORED_IDS + seen + 1))
            await self._poll()

    async def _replay(self, turn: Turn) -> list[Event]:
        """Return the turn's events so far. The transcript is read again only once the turn has changed."""
        if self._replayed[0] is not turn:
            events = list(events_of(announced(await self._records.rows(turn), turn)))
            if turn.status.finished:
                events += (*map(NoticeGiven, turn.outcome.notices), TurnFinished(turn))
            self._replayed = turn, events
        return self._replayed[1]

    async def _poll(self) -> None:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            self.update(await self._records.get(Caller(None), self.turn.session_id, self.turn.id))
        except NotFound as erased:
            self.turn = self.turn.replace(status=Status.FAILED, error=TurnError.of(erased))
