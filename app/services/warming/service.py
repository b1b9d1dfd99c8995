"""Warms a session: crosses the boundary that its next turn would, and sends the prompt without an input."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from app.errors import Problem, ShuttingDown, StoreUnavailable
from app.providers import ProviderError
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.model_calls.settle import Settled
from app.services.model_calls.targets import Target
from app.services.prefix import compaction
from app.services.prefix.plan import BoundaryKind
from app.services.prefix.setup_changes import SetupChange
from app.services.runtime.leases import Cancelled, Lease, Taken
from app.services.runtime.tasks import Tasks, logged
from app.services.sessions.service import NewSession
from app.services.turns import checks
from app.services.warming import rules
from app.services.warming.unused import UnusedSessions
from app.store import session_queue
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import CallOptions, Purpose
from app.values.sessions import Caller, Session
from app.values.turns import LedgerEntry
from app.values.warming import Reason

_GIVE_WAY_SECONDS = 60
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


class Warmings:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._tasks = Tasks("warmings", core.settings.max_running_turns)
        self._unused = UnusedSessions(core)
        self._results = core.metrics.counter("warmings", "Requests to warm, by what came of them.", "result")
        for result in ("warmed", "failed", "refused", *Reason):
            self._results.labels(result)

    async def warm(self, caller: Caller, session_id: str, coming: NextTurn) -> Warmed:
        """Warm the session if that is worth it. Finding that it is not takes no lease and writes nothing."""
        core = self._core
        snapshot = await core.database.read(lambda tx: session_queue.snapshot(tx, session_id, caller.tenant))
        snapshot.session.require_native()
        try:
            with self._counting_errors():
                if reason := await self._why_not_yet(snapshot, coming):
                    self._results.labels(reason).inc()
                    return Warmed(session_id, reason)
                task = self._tasks.start(partial(self._run_to_end, caller, session_id, coming))
            return Warmed(session_id, await asyncio.shield(task))  # it goes on if the caller hangs up
        except Problem:
            await self._unused.erase_if_untried(snapshot.session)
            raise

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
        await self._tasks.drain(0, lambda: self._core.leases.stop_warmings(ShuttingDown()))

    @contextmanager
    def _counting_errors(self) -> Iterator[None]:
        """Count a refusal or a failure, and log the latter, since nobody may be waiting for the reply."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Problem) and error.status < 500 and not isinstance(error, ProviderError):
                self._results.labels("refused").inc()
                raise
            self._results.labels("failed").inc()
            raise logged("warming", error) from None

    async def _why_not_yet(self, snapshot: SessionSnapshot, coming: NextTurn) -> Reason | None:
        if snapshot.fence:
            return Reason.BUSY
        return await self._why_not(await self._core.conversations.load(snapshot), coming)

    async def _why_not(self, stored: Conversation, coming: NextTurn) -> Reason | None:
        """Say why there is nothing to do, as far as that is known before the boundary. Raise if refused."""
        core, now = self._core, self._core.clock()
        checks.check_session(stored, coming.setup_change.model, core.targets)
        if stored.state.awaits_client:
            return Reason.AWAITS_TOOLS
        rebuilds, compacts = await core.boundaries.will_change(stored, coming.setup_change), False
        if not rebuilds:
            target = await core.targets.of(stored)
            if reason := rules.obstacle(stored, target):
                return reason
            compacts = await core.boundaries.will_compact(stored, coming.input_tokens)
            if not compacts and rules.is_warm(stored, target, now):
                return Reason.ALREADY_WARM
        refreshes = rebuilds and await core.boundaries.pending(stored) is not None
        if rules.is_too_soon(stored, now, refreshes=refreshes, compacts=compacts):
            return Reason.TOO_SOON
        await core.authoriser.check_unspent(stored.current_version, stored.session, now)
        return None

    async def _run_to_end(self, caller: Caller, session_id: str, coming: NextTurn) -> LedgerEntry | Reason:
        outcome: LedgerEntry | Reason = Reason.BUSY
        with self._counting_errors(), suppress(Taken, Cancelled):
            outcome = await self._claim_and_run(caller, session_id, coming)
        self._results.labels(outcome if isinstance(outcome, Reason) else "warmed").inc()
        return outcome

    async def _claim_and_run(self, caller: Caller, session_id: str, coming: NextTurn) -> LedgerEntry | Reason:
        core = self._core

        def admit(tx: Tx, snapshot: SessionSnapshot, hold_id: str) -> None:
            core.rates.admit(tx, core.rates.on_warmings(tx, snapshot, caller), hold_id)

        async with core.leases.hold_to_warm(session_id, admit) as (lease, snapshot):
            stored = await core.conversations.load(snapshot)
            return await self._why_not(stored, coming) or await self._run(lease, stored, coming)

    async def _run(self, lease: Lease, stored: Conversation, coming: NextTurn) -> LedgerEntry | Reason:
        """Cross the boundary and send the prompt. A client's changes stay only if the provider reads them."""
        core, change, kind = self._core, coming.setup_change, BoundaryKind.TURN
        crossed = before = await self._begin(lease, stored, coming)
        outcome: Settled | Reason | None = None
        try:
            boundary = await core.boundaries.before_turn(lease, before, change, coming.input_tokens, kind)
            crossed = boundary.conversation
            crossed = await core.fallbacks.at_boundary(lease, crossed, kind)
            outcome = await self._send_if_worth_it(lease, crossed)
        finally:
            if not isinstance(outcome, Settled) and crossed is not before and rules.changes(before, change):
                await core.conversations.save(
                    lease, crossed, before.with_state(started=crossed.state.started)
                )
        return outcome if isinstance(outcome, Reason) else await self._commit(lease, crossed, outcome)

    async def _begin(self, lease: Lease, stored: Conversation, coming: NextTurn) -> Conversation:
        """Store what stands whatever comes of the warming: the try, and a compaction that is paid for."""
        core = self._core
        cold, _ = await core.boundaries.cache_outlook(stored)
        begun = await core.conversations.save(lease, stored, rules.begun(stored, core.clock(), cold=cold))
        size, kind = coming.input_tokens, BoundaryKind.TURN
        if rules.changes(begun, coming.setup_change) and await core.boundaries.will_compact(begun, size):
            return (await core.boundaries.before_turn(lease, begun, SetupChange(), size, kind)).conversation
        return begun

    async def _send_if_worth_it(self, lease: Lease, crossed: Conversation) -> Settled | Reason:
        target = await self._core.targets.of(crossed)
        compaction.check_fits(crossed, target, 0)
        if reason := rules.obstacle(crossed, target):
            return reason
        if rules.is_warm(crossed, target, self._core.clock()):
            return Reason.ALREADY_WARM
        return await self._send(lease, crossed, target)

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
        deadline = core.clock() + _GIVE_WAY_SECONDS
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
