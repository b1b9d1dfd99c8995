"""A turn's events. Readers keep only a position in one shared list, so a slow one costs no memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakSet

from app.errors import NotFound, StoreUnavailable
from app.values.events import Event, NoticeGiven, TextDelta, ToolCalled, TurnFinished, TurnStarted
from app.values.turns import Status, Turn, TurnError

QUIET_SECONDS = 3
_POLL_SECONDS = 0.1
MAX_BATCH = 256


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
    being_sent: WeakSet[Encoded]
    """The large events that some reader is in the middle of, for the other readers to share."""

    async def result(self) -> Turn: ...

    def events(self, after: int = 0) -> AsyncIterator[Batch]:
        """Yield batches of events, ending with `turn.finished`. An empty batch is a keep-alive."""


class LiveFeed:
    """The events of a turn that runs on this replica."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.being_sent: WeakSet[Encoded] = WeakSet()
        self._events: list[Event] = [TurnStarted(turn)]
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

    async def events(self, after: int = 0) -> AsyncIterator[Batch]:
        loop, events, finished = asyncio.get_running_loop(), self._events, self._finished.is_set
        while True:
            if after >= len(events) and not finished():
                if not self._waiting:
                    self._quiet_at = loop.time() + QUIET_SECONDS
                    self._timer = self._timer or loop.call_later(QUIET_SECONDS, self._check_quiet)
                self._waiting.append(news := loop.create_future())
                await news
            if finished():
                after = min(after, len(events) - 1)
            batch = events[after : after + MAX_BATCH]
            yield list(enumerate(batch, after + 1))
            after += len(batch)
            if batch and isinstance(batch[-1], TurnFinished):
                return

    def _wake(self) -> None:
        while self._waiting:
            if not (news := self._waiting.pop()).done():
                news.set_result(None)

    def _check_quiet(self) -> None:
        """Wake the readers after a silence. All waits share one timer, since one for each costs too much."""
        loop, self._timer = asyncio.get_running_loop(), None
        if (left := self._quiet_at - loop.time()) > 0:
            self._timer = loop.call_later(left, self._check_quiet)
        else:
            self._wake()


class StoredFeed:
    """The events of a turn that has ended or runs elsewhere. Its text comes in one piece, at the end."""

    def __init__(self, turn: Turn, reread: Callable[[], Awaitable[Turn]]) -> None:
        self.turn = turn
        self.being_sent: WeakSet[Encoded] = WeakSet()
        self._reread = reread

    def update(self, turn: Turn) -> None:
        """Keep a newly read copy of the turn, unless a slow read would make a finished turn run again."""
        if turn != self.turn and (turn.status.finished or not self.turn.status.finished):
            self.turn = turn

    async def result(self) -> Turn:
        while not self.turn.status.finished:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                self.update(await self._reread())
            except NotFound as erased:
                self.turn = self.turn.replace(status=Status.FAILED, error=TurnError.of(erased))
        return self.turn

    async def events(self, after: int = 0) -> AsyncIterator[Batch]:
        if after == 0:
            yield [(1, TurnStarted(self.turn))]
        while not self.turn.status.finished:
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    await self.result()
            except TimeoutError:
                pass
            except StoreUnavailable as outage:  # the turn itself may well outlast it
                await asyncio.sleep(outage.retry_after or 0)
            yield []
        turn, told = self.turn, list[Event]()
        # Past the first event, the client has part of the text, and only the finished turn is safe to send.
        if after <= 1:
            told += [TextDelta(turn.text)] if turn.text else []
            told += map(ToolCalled, turn.outcome.tool_calls)
            told += map(NoticeGiven, turn.outcome.notices)
        told.append(TurnFinished(turn))
        yield list(enumerate(told, max(after, 1) + 1))
