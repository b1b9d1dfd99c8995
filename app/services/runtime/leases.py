"""The queue for everything that changes a session, and the heartbeat that keeps a place in it."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from itertools import groupby
from typing import TypeVar

from app import logs
from app.errors import Problem, StoreUnavailable
from app.services.runtime.metrics import Metrics
from app.settings import Settings
from app.store import session_queue, sessions, turns
from app.store.database import Database
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value, new_id
from app.values.turns import Status, TurnError

logger = logging.getLogger(__name__)
T = TypeVar("T")

_POLL_SECONDS = 0.1
MAX_DISOWNED = 4096
_WARMING = "warm"
_WARMING_SECONDS = 5
"""A warming has nothing to lose, so its lease is short, and a turn soon passes one whose replica has died."""


class Cancelled(Exception):
    """A client cancelled or interrupted the turn."""


class LeaseLost(Problem):
    def __init__(self) -> None:
        detail = "The replica that ran this stopped or stalled, and lost the session."
        super().__init__(503, "lease_lost", detail, retry_after=1)


class Taken(Exception):
    """Another request holds the session."""


class QueuePosition(Value):
    snapshot: SessionSnapshot
    ahead: tuple[str, ...] = ()
    died: int = 0
    """How many turns of dead replicas were cleared away."""

    @property
    def rivals(self) -> list[str]:
        """The requests ahead. A warming is not among them, since it only does work for the next one."""
        return [hold_id for hold_id in self.ahead if not hold_id.startswith(_WARMING)]


class Lease:
    def __init__(self, hold_id: str, session_id: str, ticket: int) -> None:
        self.id = hold_id
        self.session_id = session_id
        self.ticket = ticket
        self.woken: asyncio.Future[None] | None = None
        self._stopped: Exception | None = None
        self._wait: asyncio.Timeout | None = None

    def stop(self, reason: Exception) -> None:
        if self._stopped is None:
            self._stopped = reason
            if self._wait is not None:
                self._wait.reschedule(0)

    def check(self) -> None:
        if self._stopped is not None:
            raise self._stopped

    def stop_if_told(self, asked_to_stop: dict[str, bool]) -> None:
        """Stop if the database no longer has this hold, or says that it was cancelled."""
        if self.id not in asked_to_stop:
            self.stop(LeaseLost())
        elif asked_to_stop[self.id]:
            self.stop(Cancelled())

    async def unless_stopped(self, wait: Awaitable[T]) -> T:
        """Await a queue, a provider or a tool, and raise if the lease is stopped. It is not for commits."""
        try:
            async with asyncio.timeout(0 if self._stopped else None) as self._wait:
                return await wait
        except TimeoutError:
            self.check()
            raise
        finally:
            self._wait = None


Holding = AbstractAsyncContextManager[tuple[Lease, SessionSnapshot]]


class Leases:
    def __init__(self, database: Database, settings: Settings, metrics: Metrics) -> None:
        self._database = database
        self._seconds = settings.lease_seconds
        self._longest_queue = settings.max_queued_turns
        self._metrics = metrics
        self._held: dict[str, dict[str, Lease]] = {}
        self._disowned: deque[str] = deque(maxlen=MAX_DISOWNED)
        self._beat_seconds = min(self._seconds / 4, 0.5)

    def arrive(self, tx: Tx, hold_id: str, session_id: str, tenant: str | None) -> QueuePosition:
        """Join the session's queue. An error later in the same transaction undoes that."""
        snapshot = session_queue.take_ticket(tx, session_id, tenant)
        session_queue.insert(tx, session_id, snapshot.tickets, hold_id, self._lifetime(hold_id))
        if snapshot.fence == snapshot.tickets:
            return QueuePosition(snapshot)
        died = _clear_dead(tx, session_id)
        return QueuePosition(
            session_queue.snapshot(tx, session_id),
            tuple(session_queue.ahead(tx, session_id, snapshot.tickets)),
            died,
        )

    def check_room(self, position: QueuePosition) -> None:
        if len(position.rivals) > self._longest_queue:
            detail = f"{self._longest_queue} requests are already waiting for this session."
            raise Problem(429, "queue_full", detail, retry_after=1)

    def interrupt(
        self, tx: Tx, session_id: str, position: QueuePosition, kinds: tuple[str, ...] = ("turn",)
    ) -> list[str]:
        """Ask the holds ahead of these kinds to stop. Pass the result to `cancel_here` after the commit."""
        hold_ids = [hold_id for hold_id in position.ahead if hold_id.startswith(kinds)]
        session_queue.cancel(tx, session_id, hold_ids)
        return hold_ids

    def cancel_here(self, session_id: str, turn_ids: list[str]) -> None:
        """Stop those of the turns that run on this replica. Others learn of it with their next heartbeat."""
        for turn_id in turn_ids:
            if lease := self._held.get(session_id, {}).get(turn_id):
                lease.stop(Cancelled())

    def keep(self, hold_id: str, position: QueuePosition) -> Lease:
        session = position.snapshot.session
        lease = Lease(hold_id, session.id, position.snapshot.tickets)
        self._held.setdefault(session.id, {})[hold_id] = lease
        self._count_dead(session.profile, position.died)
        return lease

    def forget(self, lease: Lease) -> None:
        """Stop the heartbeat. A hold that could not be released then expires."""
        others = self._held[lease.session_id]
        del others[lease.id]
        if not others:
            del self._held[lease.session_id]
        for waiting in others.values():
            if waiting.woken is not None and not waiting.woken.done():
                waiting.woken.set_result(None)

    def disown(self, hold_id: str) -> None:
        """Note a hold that could not be released, so that it expires once the database answers again."""
        self._disowned.append(hold_id)

    async def wait(self, lease: Lease, snapshot: SessionSnapshot) -> SessionSnapshot:
        while snapshot.fence != lease.ticket:
            lease.woken = asyncio.get_running_loop().create_future()
            snapshot = await self._database.read(lambda tx: session_queue.snapshot(tx, lease.session_id))
            if snapshot.fence != lease.ticket:
                pause = _POLL_SECONDS * min(max(lease.ticket - snapshot.fence, 1), 3)
                await lease.unless_stopped(asyncio.wait([lease.woken], timeout=pause))
        return snapshot

    def hold(self, session_id: str, tenant: str | None, *, interrupt: bool = False) -> Holding:
        """Take the lease for something other than a turn."""

        def enter(tx: Tx, position: QueuePosition) -> list[str]:
            if interrupt:
                return self.interrupt(tx, session_id, position, ("turn", _WARMING))
            self.check_room(position)
            return []

        return self._holding(new_id("hold"), session_id, tenant, enter)

    def hold_to_warm(self, session_id: str, admit: Callable[[Tx, SessionSnapshot, str], None]) -> Holding:
        """Take the lease at once, or raise `Taken`. `admit` gets the hold's id, and may refuse it."""
        hold_id = new_id(_WARMING)

        def enter(tx: Tx, position: QueuePosition) -> list[str]:
            if position.ahead:
                raise Taken
            admit(tx, position.snapshot, hold_id)
            return []

        return self._holding(hold_id, session_id, None, enter)

    @asynccontextmanager
    async def _holding(
        self,
        hold_id: str,
        session_id: str,
        tenant: str | None,
        on_arrival: Callable[[Tx, QueuePosition], list[str]],
    ) -> AsyncIterator[tuple[Lease, SessionSnapshot]]:
        """Join the queue and wait for the lease. `on_arrival` returns the holds that it has interrupted."""
        logs.session_id.set(session_id)

        def enter(tx: Tx) -> tuple[QueuePosition, list[str]]:
            position = self.arrive(tx, hold_id, session_id, tenant)
            return position, on_arrival(tx, position)

        try:
            position, interrupted = await self._database.write(enter)
        except (StoreUnavailable, asyncio.CancelledError):
            self.disown(hold_id)
            raise
        lease = self.keep(hold_id, position)
        self.cancel_here(session_id, interrupted)
        try:
            yield lease, await self.wait(lease, position.snapshot)
        finally:
            try:
                await self._database.write(lambda tx: release(tx, lease))
            except StoreUnavailable:
                self.disown(hold_id)
            finally:
                self.forget(lease)

    async def write(self, lease: Lease, work: Callable[[Tx], object]) -> None:
        """Run `work` in a transaction, provided that the lease is still held."""

        def fenced(tx: Tx) -> None:
            if sessions.lock(tx, lease.session_id) != lease.ticket:
                raise LeaseLost
            work(tx)

        await self._database.write(fenced)

    def stop_all(self, reason: Problem) -> None:
        for lease in self._leases():
            lease.stop(reason)

    def stop_warmings(self, reason: Problem) -> None:
        for lease in self._leases():
            if lease.id.startswith(_WARMING):
                lease.stop(reason)

    async def heartbeat(self) -> None:
        """Renew this replica's holds, hear of cancellations, and clear away dead replicas' holds."""
        async with asyncio.TaskGroup() as tasks:
            # A task of its own, because clearing away may wait for a lock that a frozen replica holds.
            tasks.create_task(self._keep_clearing())
            while True:
                await asyncio.sleep(self._beat_seconds)
                with suppress(StoreUnavailable):
                    await self._renew()

    async def _keep_clearing(self) -> None:
        """Clear away holds that are seen expired twice: after an outage, live replicas need time to renew."""
        suspects: set[str] = set()
        while True:
            await asyncio.sleep(self._beat_seconds)
            try:
                expired = set(await self._database.read_by_key(session_queue.sessions_with_expired))
            except StoreUnavailable:
                expired = set()
            for session_id in expired & suspects:
                with suppress(StoreUnavailable):
                    await self._reap(session_id)
            suspects = expired

    def _lifetime(self, hold_id: str) -> float:
        return min(self._seconds, _WARMING_SECONDS) if hold_id.startswith(_WARMING) else self._seconds

    def _leases(self) -> list[Lease]:
        return [lease for of_session in self._held.values() for lease in of_session.values()]

    async def _renew(self) -> None:
        leases, disowned = self._leases(), list(self._disowned)
        if not leases and not disowned:
            return
        hold_ids = sorted([lease.id for lease in leases], key=self._lifetime)

        def beat(tx: Tx) -> dict[str, bool]:
            for seconds, alike in groupby(hold_ids, self._lifetime):
                session_queue.renew(tx, list(alike), seconds)
            if disowned:
                session_queue.renew(tx, disowned, -1)
            return session_queue.asked_to_stop(tx, hold_ids)

        asked_to_stop = await self._database.write(beat, urgent=True)
        for lease in leases:
            lease.stop_if_told(asked_to_stop)
        self._disowned = deque(set(self._disowned).difference(disowned), maxlen=MAX_DISOWNED)

    async def _reap(self, session_id: str) -> None:
        def reap(tx: Tx) -> tuple[str, int]:
            if sessions.lock(tx, session_id) is None:
                return "", 0
            return sessions.get(tx, session_id, None).profile, _clear_dead(tx, session_id)

        logs.session_id.set(session_id)
        try:
            self._count_dead(*await self._database.write(reap))
        finally:
            logs.session_id.set(None)

    def _count_dead(self, profile: str, count: int) -> None:
        if count:
            logger.warning("marked %d turn(s) failed whose lease had run out", count)
            self._metrics.turns.labels(profile, Status.FAILED.value).inc(count)


def release(tx: Tx, lease: Lease) -> None:
    if sessions.lock(tx, lease.session_id) is not None:
        session_queue.release(tx, lease.session_id, lease.ticket)


def _clear_dead(tx: Tx, session_id: str) -> int:
    error = TurnError.of(LeaseLost())
    expired = session_queue.remove_expired(tx, session_id)
    return sum(turns.abandon(tx, session_id, hold_id, Status.FAILED, error) for hold_id in expired)
