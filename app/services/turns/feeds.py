"""A turn's events. Readers keep only a position in one shared list, so a slow one costs no memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from app.errors import NotFound, StoreUnavailable
from app.values.turns import Status, Turn, TurnError

_QUIET_SECONDS = 15
_POLL_SECONDS = 0.1
MAX_BATCH = 256


class Event(NamedTuple):
    id: int
    name: str
    data: Any


class Feed(Protocol):
    turn: Turn
    """As it was when last heard of."""

    async def result(self) -> Turn: ...

    def events(self, after: int = 0) -> AsyncIterator[list[Event]]:
        """Batches of events, ending with `turn.finished`. An empty batch is a sign of life."""


class LiveFeed:
    """Of a turn that runs on this replica."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._events = [Event(1, "turn.started", turn)]
        self._news = asyncio.Event()
        self._finished = asyncio.Event()

    def emit(self, name: str, data: object) -> None:
        self._events.append(Event(len(self._events) + 1, name, data))
        self._news.set()

    def finish(self, turn: Turn) -> None:
        self.turn = turn
        self.emit("turn.finished", turn)
        self._finished.set()

    @property
    def weight(self) -> int:
        """Roughly the bytes that it holds."""
        return sum(
            [200 + (len(data) if isinstance(data, str) else len(repr(data))) for _, _, data in self._events]
        )

    async def result(self) -> Turn:
        await self._finished.wait()
        return self.turn

    async def events(self, after: int = 0) -> AsyncIterator[list[Event]]:
        while True:
            if after >= len(self._events) and not self._finished.is_set():
                self._news.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_QUIET_SECONDS):
                        await self._news.wait()
            if self._finished.is_set():
                after = min(after, len(self._events) - 1)
            batch = self._events[after : after + MAX_BATCH]
            after += len(batch)
            yield batch
            if batch and batch[-1].name == "turn.finished":
                return


class StoredFeed:
    """Of a turn that has ended or runs elsewhere. Its text comes in one piece, when it has finished."""

    def __init__(self, turn: Turn, reread: Callable[[], Awaitable[Turn]]) -> None:
        self.turn = turn
        self._reread = reread

    async def result(self) -> Turn:
        while not self.turn.status.finished:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                self.turn = await self._reread()
            except NotFound as erased:
                self.turn = self.turn.replace(status=Status.FAILED, error=TurnError.of(erased))
        return self.turn

    async def events(self, after: int = 0) -> AsyncIterator[list[Event]]:
        if after == 0:
            yield [Event(1, "turn.started", self.turn)]
        while not self.turn.status.finished:
            try:
                async with asyncio.timeout(_QUIET_SECONDS):
                    await self.result()
            except TimeoutError:
                pass
            except StoreUnavailable as outage:  # the turn itself may well outlast it
                await asyncio.sleep(outage.retry_after or 0)
            yield []
        turn, told = self.turn, list[tuple[str, object]]()
        # Past the first event, the client has part of the text, and only the finished turn is safe to send.
        if after <= 1:
            told += [("text.delta", turn.text)] if turn.text else []
            told += [("tool.call", call) for call in turn.outcome.tool_calls]
            told += [("notice", notice) for notice in turn.outcome.notices]
        told.append(("turn.finished", turn))
        yield [Event(number, *event) for number, event in enumerate(told, max(after, 1) + 1)]
