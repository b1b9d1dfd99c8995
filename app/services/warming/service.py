"""Warms a session: crosses the boundary that its next turn would, and sends the prompt without an input."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from app.errors import Problem, ShuttingDown, StoreUnavailable
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.model_calls.settle import Settled
from app.services.model_calls.targets import Target
from app.services.prefix import compaction, setup_changes
from app.services.prefix.plan import BoundaryKind
from app.services.prefix.setup_changes import SetupChange
from app.services.runtime.in_flight import keep_body_for
from app.services.runtime.leases import Cancelled, Lease, Taken
from app.services.sessions.service import NewSession
from app.services.turns import checks
from app.services.warming import rules
from app.store import erasure, session_queue, unused
from app.store.jobs import Job
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import CallOptions, Purpose
from app.values.sessions import Caller, Session
from app.values.turns import LedgerEntry
from app.values.warming import Reason

_PATIENCE = 60
"""After so many seconds, a warming gives way to any request that waits for it."""
_WATCH_SECONDS = 0.25


class NextTurn(Value):
    """What a client knows of the turn that it is about to send."""

    setup_change: SetupChange = SetupChange()
    input_tokens: int = 0


class Warmed(Value):
    """The warming's call, or the reason why there was none."""

    session_id: str
    outcome: LedgerEntry | Reason


def _is_untried(session: Session) -> bool:
    """Return whether it has no history, and no record of a warming that the next one must wait after."""
    return not session.state.length and session.state.warming is None


class Warmings:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._tasks: set[asyncio.Task[LedgerEntry | Reason]] = set()
        self._leases: set[Lease] = set()
        self._results = core.metrics.counter("warmings", "Requests to warm, by what came of them.", "result")
        for result in ("warmed", "failed", *Reason):
            self._results.labels(result)
        core.jobs.handlers[unused.JOB] = self._expire

    async def warm(self, caller: Caller, session_id: str, coming: NextTurn) -> Warmed:
        """Warm the session if that is worth it. Finding that it is not takes no lease and writes nothing."""
        core = self._core
        snapshot = await core.database.read(lambda tx: session_queue.snapshot(tx, session_id, caller.tenant))
        snapshot.session.require_native()
        try:
            return await self._warm(caller, snapshot, coming)
        except Problem:
            if _is_untried(snapshot.session):
                await self._erase_unused(session_id, _is_untried)
            raise

    async def _warm(self, caller: Caller, snapshot: SessionSnapshot, coming: NextTurn) -> Warmed:
        core, session_id = self._core, snapshot.session.id
        outcome: LedgerEntry | Reason | None = Reason.BUSY
        if not snapshot.fence:
            outcome = await self._why_not(await core.conversations.load(snapshot), coming)
        if outcome is None:
            outcome = await asyncio.shield(self._start(caller, session_id, coming))
        else:
            self._results.labels(outcome).inc()
        return Warmed(session_id, outcome)

    async def warm_key(self, caller: Caller, new: NewSession, coming: NextTurn) -> Warmed:
        """Warm the session that the key's next message will go to, which may have to be started first."""

        async def warm(session: Session) -> Warmed:
            return await self.warm(caller, session.id, coming)

        def may_start(old: Session | None) -> bool:
            return old is None or not old.state.awaits_client

        new = new.replace(for_warming=True)
        return await self._core.keys.with_session(caller, new, coming.setup_change, warm, may_start)

    async def drain(self) -> None:
        """Stop at once, since turns may be waiting."""
        while self._tasks:
            for lease in self._leases:
                lease.stop(ShuttingDown())
            await asyncio.wait(self._tasks, timeout=0.1)

    async def _erase_unused(self, session_id: str, also: Callable[[Session], bool]) -> None:
        def erase(tx: Tx) -> Session | None:
            return erasure.erase_if(tx, session_id, lambda now: also(now) and unused.is_unused(tx, now.id))

        if erased := await self._core.database.write(erase):
            await self._core.sessions.ended(erased)

    async def _expire(self, job: Job) -> None:
        """Erase a session that no turn has come to. One that is being warmed right now gets another day."""

        def put_off(tx: Tx) -> None:
            if unused.is_unused(tx, job.session_id):
                unused.mark(tx, job.session_id, self._core.clock())

        await self._erase_unused(job.session_id, lambda _: True)
        await self._core.database.write(put_off)

    async def _why_not(self, stored: Conversation, coming: NextTurn) -> Reason | None:
        """Say why there is nothing to do, as far as that is known before the boundary. Raise if refused."""
        core, now = self._core, self._core.clock()
        checks.check_session(stored, coming.setup_change.model, core.targets)
        if stored.state.awaits_client:
            return Reason.AWAITS_TOOLS
        if not await core.boundaries.will_change(stored, coming.setup_change):
            target = await core.targets.of(stored)
            if reason := rules.obstacle(stored, target):
                return reason
            compacts = compaction.is_due(stored, target, coming.input_tokens)
            if not compacts and rules.is_warm(stored, target, now):
                return Reason.ALREADY_WARM
        if rules.is_too_soon(stored, now):
            return Reason.TOO_SOON
        await core.authoriser.check_unspent(stored.current_version, stored.session, now)
        return None

    def _start(self, caller: Caller, session_id: str, coming: NextTurn) -> asyncio.Task[LedgerEntry | Reason]:
        """Run the warming in a task of its own, so that it goes on if the caller hangs up."""
        if self._core.turns.draining:
            raise ShuttingDown
        if len(self._tasks) >= (most := self._core.settings.max_running_turns):
            raise Problem(
                503, "overloaded", f"This replica is running its limit of {most} warmings.", retry_after=1
            )
        task = asyncio.create_task(self._claim_and_run(caller, session_id, coming))
        self._tasks.add(task)
        keep_body_for(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[LedgerEntry | Reason]) -> None:
        self._tasks.discard(task)
        if task.cancelled() or task.exception():
            self._results.labels("failed").inc()
        else:
            self._results.labels(outcome if isinstance(outcome := task.result(), Reason) else "warmed").inc()

    async def _claim_and_run(self, caller: Caller, session_id: str, coming: NextTurn) -> LedgerEntry | Reason:
        core = self._core

        def admit(tx: Tx, snapshot: SessionSnapshot, hold_id: str) -> None:
            if caller.browser is not None:
                core.rates.admit(tx, core.rates.on_warmings(tx, snapshot), hold_id)

        try:
            async with core.leases.hold_to_warm(session_id, admit) as (lease, snapshot):
                self._leases.add(lease)
                try:
                    stored = await core.conversations.load(snapshot)
                    return await self._why_not(stored, coming) or await self._run(lease, stored, coming)
                finally:
                    self._leases.discard(lease)
        except (Taken, Cancelled):
            return Reason.BUSY

    async def _run(self, lease: Lease, stored: Conversation, coming: NextTurn) -> LedgerEntry | Reason:
        core, change, kind = self._core, coming.setup_change, BoundaryKind.TURN
        cold, _ = await core.boundaries.cache_outlook(stored)
        begun = await core.conversations.save(lease, stored, rules.begun(stored, core.clock(), cold=cold))
        boundary = await core.boundaries.before_turn(lease, begun, change, coming.input_tokens, kind)
        crossed = await core.fallbacks.at_boundary(lease, boundary.conversation, kind)
        target = await core.targets.of(crossed)
        if reason := rules.obstacle(crossed, target):
            return reason
        if rules.is_warm(crossed, target, core.clock()):
            return Reason.ALREADY_WARM
        try:
            settled = await self._send(lease, crossed, target)
        except Problem:
            if setup_changes.applied(begun, change) is not begun:  # as a failed turn takes its changes back
                await core.conversations.save(lease, crossed, begun.with_state(started=True))
            raise
        return await self._commit(lease, crossed, settled)

    async def _send(self, lease: Lease, conversation: Conversation, target: Target) -> Settled:
        """Call the model once. A retry would only keep a turn waiting, which has retries of its own."""
        once = target.replace(provider=target.provider.model_copy(update={"retries": 0}))
        watch = asyncio.create_task(self._give_way(lease))
        try:
            result = await self._core.caller.call(
                rules.to_send(conversation, target),
                (),
                Purpose.WARM,
                CallOptions(ping=True),
                target=once,
                lease=lease,
            )
        finally:
            watch.cancel()
        return result.settled

    async def _give_way(self, lease: Lease) -> None:
        core = self._core
        deadline = core.clock() + _PATIENCE
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(StoreUnavailable):
                if core.clock() > deadline and await core.database.read(
                    lambda tx: session_queue.is_awaited(tx, lease.session_id, lease.ticket)
                ):
                    return lease.stop(Cancelled())

    async def _commit(self, lease: Lease, crossed: Conversation, settled: Settled) -> LedgerEntry:
        ledger = self._core.ledger
        async with ledger.booking(settled):
            await self._core.conversations.save(
                lease, crossed, rules.done(crossed, settled), lambda tx: ledger.write(tx, settled)
            )
        ledger.count(settled)
        return settled.entry
