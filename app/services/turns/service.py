"""Admits turns and owns the tasks that run them. A client only subscribes, so a disconnect stops nothing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

import msgspec
from cachetools import LRUCache

from app import logs
from app.errors import Problem, ShuttingDown, StoreUnavailable
from app.services.runtime.leases import Cancelled, Lease, QueuePosition, release
from app.services.runtime.tasks import Tasks, logged
from app.services.turns import claims, unanswered
from app.services.turns.feeds import STORED_IDS, Feed, LiveFeed, StoredFeed
from app.services.turns.request import Idempotency, TurnRequest
from app.services.turns.run import TurnRun
from app.services.turns.steps import Steps
from app.services.turns.stopwatch import Stopwatch
from app.settings import MIB
from app.store import admissions, erasure, session_queue, turns
from app.store.tx import Tx
from app.values.base import new_id
from app.values.events import NoticeGiven
from app.values.sessions import Caller
from app.values.turns import Status, Turn, TurnError

logger = logging.getLogger(__name__)

_RESUMABLE_BYTES = 16 * MIB
_CANCEL_WAIT_SECONDS = 5

Create = Callable[[Tx], object]


class Turns:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._database = steps.database
        self._leases = steps.leases
        self._settings = steps.settings
        self._tasks = Tasks("turns", steps.settings.max_running_turns)
        self._live: dict[str, LiveFeed] = {}
        self._recent: LRUCache[str, LiveFeed] = LRUCache(_RESUMABLE_BYTES, lambda feed: feed.weight)
        self._stored: WeakValueDictionary[str, StoredFeed] = WeakValueDictionary()

    async def submit(
        self, caller: Caller, session_id: str, request: TurnRequest, create: Create | None = None
    ) -> Feed:
        """Start a turn, and return its feed once it is running or queued. A refusal leaves no trace.

        `create` inserts the session together with its first turn, so that a refusal leaves none behind.
        """
        turn = Turn(
            new_id("turn"),
            session_id,
            Status.RUNNING,
            self._steps.clock(),
            input=request.input,
            metadata=request.metadata,
        )
        admitted: asyncio.Future[Feed] = asyncio.get_running_loop().create_future()
        self._tasks.start(partial(self._claim_and_run, caller, turn, request, create, admitted))
        return await admitted

    async def check_rate(self, caller: Caller, session_id: str) -> None:
        """Raise 429 if the caller's rate would refuse a turn, before other turns are stopped for its sake."""

        def check(tx: Tx) -> None:
            rates = self._steps.rates
            rates.check(tx, rates.on_turns(tx, session_queue.snapshot(tx, session_id), caller))

        await self._database.read(check)

    async def repeated(self, tenant: str, idempotency: Idempotency | None) -> Feed | None:
        """Return the feed of the turn that this key has already, for a caller that knows no session."""
        if idempotency is None:
            return None
        try:
            await self._database.read(lambda tx: claims.earlier_turn(tx, tenant, idempotency))
        except claims.Repeated as repeated:
            return self._feed(repeated.turn)
        return None

    async def follow(self, caller: Caller, session_id: str, turn_id: str, after: int = 0) -> Feed:
        """Return the turn's feed, of the kind that the event with the id `after` came from."""
        turn = await self._steps.turn_records.get(caller, session_id, turn_id)
        return self._stored_feed(turn) if after > STORED_IDS else self._feed(turn)

    async def cancel(self, caller: Caller, session_id: str, turn_id: str) -> Turn:
        """Stop a turn, and wait a moment for it to end. A turn that has finished stays as it is."""
        feed = await self.follow(caller, session_id, turn_id)
        if not feed.turn.status.finished:
            await self._database.write(lambda tx: session_queue.cancel(tx, session_id, [turn_id]))
            self._leases.cancel_here(session_id, [turn_id])
        with suppress(TimeoutError):
            async with asyncio.timeout(_CANCEL_WAIT_SECONDS):
                await feed.result()
        return feed.turn

    async def drain(self) -> None:
        """Let running turns finish, and fail those that outlast `drain_seconds`."""
        await self._tasks.drain(self._settings.drain_seconds, lambda: self._leases.stop_all(ShuttingDown()))

    def _feed(self, turn: Turn) -> Feed:
        return self._live.get(turn.id) or self._recent.get(turn.id) or self._stored_feed(turn)

    def _stored_feed(self, turn: Turn) -> Feed:
        feed = self._stored.setdefault(turn.id, StoredFeed(turn, self._steps.turn_records))
        feed.update(turn)
        return feed

    async def _claim_and_run(
        self,
        caller: Caller,
        turn: Turn,
        request: TurnRequest,
        create: Create | None,
        admitted: asyncio.Future[Feed],
    ) -> None:
        stopwatch = Stopwatch()
        logs.session_id.set(turn.session_id)
        logs.turn_id.set(turn.id)
        cached = self._steps.conversations.cached_state(turn.session_id)

        def claim(tx: Tx) -> tuple[Turn, QueuePosition, list[str]]:
            if create is not None:
                create(tx)
            return claims.claim(tx, self._leases, self._steps.rates, turn, caller, request, cached)

        try:
            turn, position, interrupted = await self._database.write(claim)
        except claims.Repeated as repeated:
            _answer(admitted, self._feed(repeated.turn))
            return
        except Exception as error:
            if isinstance(error, StoreUnavailable):  # its commit may have gone through
                self._leases.disown(turn.id)
            _answer(admitted, error)
            return

        lease = self._leases.keep(turn.id, position)
        self._leases.cancel_here(turn.session_id, interrupted)
        if turn.input and turn.input.interrupts:
            request = request.with_callbacks(rewrite=partial(unanswered.carried, self._database, turn.input))
        feed = self._live[turn.id] = LiveFeed(turn)
        discard = partial(self._discard, lease, created=create is not None)
        profile = position.snapshot.session.profile
        running = self._steps.metrics.running.labels(profile)
        try:
            with running.track_inprogress(), self._steps.traces.turn(profile, lambda: feed.turn):
                await self._run_to_end(lease, position, request, feed, admitted, discard, stopwatch)
        finally:
            del self._live[turn.id]
            self._leases.forget(lease)
        # If the database failed, the last commit may still have gone through, so the feed could be wrong.
        is_reliable = feed.turn.error != TurnError.of(StoreUnavailable())
        if request.stream and is_reliable and feed.weight <= _RESUMABLE_BYTES:
            self._recent[turn.id] = feed

    async def _run_to_end(
        self,
        lease: Lease,
        position: QueuePosition,
        request: TurnRequest,
        feed: LiveFeed,
        admitted: asyncio.Future[Feed],
        discard: Callable[[], Awaitable[None]],
        stopwatch: Stopwatch,
    ) -> None:
        run, claim = TurnRun(self._steps, lease, request, feed, stopwatch), position.snapshot
        ended_here = True
        try:
            if position.ahead:
                # A warming adds nothing to the history, so a turn that waits only for one is checked at once.
                # A guard has to wait, since it must see what the warming changes.
                if position.rivals:
                    _answer(admitted, feed)
                elif request.callbacks.guard is None:
                    await TurnRun(self._steps, lease, request, feed, stopwatch).check(claim)
                    _answer(admitted, feed)
                try:
                    claim = await self._leases.wait(lease, claim)
                finally:
                    stopwatch.end_queue_wait()
                await self._mark_running(lease)
                feed.turn = run.turn
            turn = await run.run(claim, lambda: _answer(admitted, feed))
            self._steps.metrics.overhead.labels(claim.session.profile).observe(stopwatch.overhead)
        except Exception as error:
            if isinstance(error, Problem) and not admitted.done():
                await discard()
                _answer(admitted, error)
                feed.finish(run.turn.replace(status=Status.FAILED, error=TurnError.of(error)))
                return
            _answer(admitted, feed)
            turn, ended_here = await self._abandon(lease, run.turn.replace(timing=stopwatch.read()), error)
        if ended_here:
            self._steps.metrics.turns.labels(claim.session.profile, turn.status.value).inc()
            for hook in self._steps.hooks.turn_ended:
                hook(claim, turn)
        _log(claim.session.profile, turn)
        for notice in turn.outcome.notices:
            feed.emit(NoticeGiven(notice))
        feed.finish(turn)

    async def _mark_running(self, lease: Lease) -> None:
        """Mark a queued turn as running, unless another replica has cancelled it since the last heartbeat."""

        def start(tx: Tx) -> dict[str, bool]:
            turns.mark_running(tx, lease.session_id, lease.id)
            return session_queue.asked_to_stop(tx, [lease.id])

        lease.stop_if_told(await self._database.write(start))
        lease.check()

    async def _discard(self, lease: Lease, *, created: bool) -> None:
        """Undo the claim of a turn that was refused after it, with its session if that came with it."""

        def discard(tx: Tx) -> None:
            release(tx, lease)
            turns.discard(tx, lease.session_id, lease.id)
            # A turn that has queued behind it has the lease now, and so keeps the session.
            erased = created and erasure.erase_if(
                tx, lease.session_id, lambda session: not session.state.length
            )
            admissions.remove(tx, [lease.id, lease.session_id] if erased else [lease.id])

        try:
            await self._database.write(discard)
        except StoreUnavailable:
            self._leases.disown(lease.id)

    async def _abandon(self, lease: Lease, turn: Turn, error: Exception) -> tuple[Turn, bool]:
        """Record a turn as failed or cancelled. Returns it, and whether it was this replica that ended it."""
        if isinstance(error, Cancelled):
            turn = turn.replace(status=Status.CANCELLED)
        else:
            turn = turn.replace(status=Status.FAILED, error=TurnError.of(logged("turn", error)))

        def abandon(tx: Tx) -> tuple[Turn, bool]:
            release(tx, lease)
            ended = turns.abandon(tx, turn.session_id, turn.id, turn.status, turn.error)
            if ended:
                turns.measure_abandoned(tx, turn)
            # Another replica may have failed it first, or a commit that was cut off may have gone through.
            stored = turns.find(tx, turn.session_id, turn.id) or turn
            return stored, ended or stored.status is not Status.FAILED

        try:
            return await self._database.write(abandon)
        except StoreUnavailable as unavailable:
            self._leases.disown(lease.id)  # whoever clears its hold away records the failure
            return turn.replace(status=Status.FAILED, error=TurnError.of(unavailable)), False


def _log(profile: str, turn: Turn) -> None:
    timing = turn.timing and msgspec.structs.asdict(turn.timing)
    fields = {"profile": profile, "version": turn.version, "status": turn.status.value, "timing": timing}
    logger.info("turn", extra={"fields": fields})


def _answer(admitted: asyncio.Future[Feed], outcome: Feed | Exception) -> None:
    if admitted.done():
        return
    if isinstance(outcome, Exception):
        admitted.set_exception(outcome)
    else:
        admitted.set_result(outcome)
