"""Bounds the bytes of the request bodies that a replica is working on."""

import asyncio
import time
from collections import Counter, deque
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from app.errors import Problem
from app.settings import MIB, Settings
from app.values.base import Value
from app.values.budgets import Scope

UNCOUNTED_BYTES = 64 * 1024
"""A body up to this size costs about as much as its connection, and never waits."""
LARGE_BYTES = MIB
_LONG_STEP_SECONDS = 0.02
_PAUSE_SECONDS = 0.05
_AT_ONCE = nullcontext()


class Sender(Value):
    """Whose body it is."""

    tenant: str
    person: Scope | None = None
    """Set if a browser sends it. It then counts both for that person and for the tenant."""


class Allowance:
    """A budget of bytes, of which a tenant may hold half, and one person a quarter of that.

    The tenant that holds least is served first.
    """

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._held: Counter[Sender] = Counter()
        self._waiting: dict[Sender, deque[tuple[int, asyncio.Future[None]]]] = {}

    def share_of(self, sender: Sender) -> int:
        return max(self._size // (8 if sender.person else 2), 1)

    def take_now(self, sender: Sender, size: int) -> bool:
        if size > self._free or not self._fits_shares(sender, size):
            return False
        self.overdraw(sender, size)
        return True

    def overdraw(self, sender: Sender, size: int) -> None:
        """Take bytes whether or not they are free. Later requests wait until that is made good."""
        self._free -= size
        for holder in {sender, Sender(sender.tenant)}:
            self._held[holder] += size
            if not self._held[holder]:
                del self._held[holder]

    async def take(self, sender: Sender, size: int) -> None:
        if not self._waiting and self.take_now(sender, size):
            return
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(sender, deque()).append((size, granted))
        self._serve()
        try:
            await granted
        except asyncio.CancelledError:
            self.give_back(sender, 0 if granted.cancelled() else size)
            raise

    def give_back(self, sender: Sender, size: int) -> None:
        self.overdraw(sender, -size)
        self._serve()

    def _fits_shares(self, sender: Sender, size: int) -> bool:
        return all(self._held[each] + size <= self.share_of(each) for each in {sender, Sender(sender.tenant)})

    def _serve(self) -> None:
        while (sender := self._next()) is not None and self.take_now(sender, self._waiting[sender][0][0]):
            self._waiting[sender].popleft()[1].set_result(None)

    def _next(self) -> Sender | None:
        """Return the sender whose tenant holds least, of those whose oldest request fits their shares."""
        for sender, queue in list(self._waiting.items()):
            while queue and queue[0][1].cancelled():
                queue.popleft()
            if not queue:
                del self._waiting[sender]
        fitting = (
            sender for sender, queue in self._waiting.items() if self._fits_shares(sender, queue[0][0])
        )
        return min(
            fitting, key=lambda each: (self._held[Sender(each.tenant)], self._held[each]), default=None
        )


class Turnstile:
    """Lets heavy steps through one at a time, with a pause after a long one in which others catch up."""

    def __init__(self) -> None:
        self._lock, self._entered = asyncio.Lock(), 0.0

    async def __aenter__(self) -> None:
        await self._lock.acquire()
        self._entered = time.monotonic()

    async def __aexit__(self, *_: object) -> None:
        asyncio.get_running_loop().call_soon(self._end_step)  # the step lasts until its task next waits

    def _end_step(self) -> None:
        if time.monotonic() - self._entered < _LONG_STEP_SECONDS:
            self._lock.release()
        else:
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._lock.release)


class InFlight:
    """A replica's allowances. Small bodies have their own, so that they never wait behind large ones."""

    def __init__(self, settings: Settings) -> None:
        size = settings.max_bytes_in_flight
        self.wait_seconds = settings.body_timeout
        self.small, self.large = Allowance(size), Allowance(size)
        self.arriving_in_memory = Allowance(size // 4)
        self.arriving_on_disk = Allowance(size * 8)
        self.turnstiles: WeakValueDictionary[str, Turnstile] = WeakValueDictionary()


class Hold:
    """One body's part of an allowance. It goes back when the request and its turns have all ended."""

    def __init__(self, in_flight: InFlight, sender: Sender) -> None:
        self._in_flight, self._sender = in_flight, sender
        self._allowance, self._size = in_flight.small, 0
        self._users = 1
        self._is_heavy = False
        self._turnstile = in_flight.turnstiles.setdefault(sender.tenant, Turnstile())

    async def resize(self, size: int) -> None:
        """Wait for room for `size` bytes. A body larger than its sender's share takes that whole share."""
        allowance = self._in_flight.large if size > LARGE_BYTES else self._in_flight.small
        self._is_heavy = size > LARGE_BYTES
        size = min(size, allowance.share_of(self._sender)) if size > UNCOUNTED_BYTES else 0
        if allowance is self._allowance and size <= self._size:
            self._shrink(size)
            return
        self._shrink(0)  # two that waited for more while they held some could wait for each other
        if size:
            try:
                async with asyncio.timeout(self._in_flight.wait_seconds):
                    await allowance.take(self._sender, size)
            except TimeoutError:
                raise no_room() from None
            self._allowance, self._size = allowance, size

    def add(self, size: int) -> None:
        """Count more without waiting, for a body that is in memory already."""
        self._is_heavy |= size > LARGE_BYTES
        size = min(size, self._allowance.share_of(self._sender) - self._size)
        self._allowance.overdraw(self._sender, size)
        self._size += size

    def paced(self) -> AbstractAsyncContextManager[None]:
        return self._turnstile if self._is_heavy and self._users else _AT_ONCE

    def keep_for(self, task: asyncio.Task[Any]) -> None:
        self._users += 1
        task.add_done_callback(lambda _: self.release())

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._shrink(0)

    def _shrink(self, size: int) -> None:
        freed, self._size = self._size - size, size
        if freed:
            self._allowance.give_back(self._sender, freed)


current_hold: ContextVar[Hold | None] = ContextVar("current_hold", default=None)


def keep_body_for(task: asyncio.Task[Any]) -> None:
    """Count the present request's body as in flight until `task` ends too."""
    if hold := current_hold.get():
        hold.keep_for(task)


def paced() -> AbstractAsyncContextManager[None]:
    """Return the context for a step whose cost grows with the request. A tenant's large ones take turns.

    So others wait for one such step, however many of those requests there are. Steps must not be nested.
    """
    hold = current_hold.get()
    return hold.paced() if hold else _AT_ONCE


def no_room() -> Problem:
    detail = "This replica has no room for this body beside the others in flight. Send it again."
    return Problem(503, "overloaded", detail, retry_after=1)
