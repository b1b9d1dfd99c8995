"""The ledger: books each settled call, and reports what was spent and saved."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from app.errors import StoreUnavailable
from app.services.model_calls.backlog import Backlog
from app.services.model_calls.estimates import RecentPrompts
from app.services.model_calls.reservations import Reservations, end_reservation
from app.services.model_calls.settle import ModelCall, Settled
from app.services.runtime.metrics import Metrics
from app.store import calls, sessions, spending, usage, warmings
from app.store.database import Database
from app.store.tx import Tx
from app.values.insights import Booking
from app.values.parity import Cause, Segment
from app.values.sessions import Caller
from app.values.turns import LedgerEntry
from app.values.usage import BreakOrder, UsageQuery, UsageReport

logger = logging.getLogger(__name__)


class Ledger:
    def __init__(self, database: Database, metrics: Metrics, reservations: Reservations) -> None:
        self._database = database
        self._metrics = metrics
        self._reservations = reservations
        self._recent = RecentPrompts()
        self._backlog = Backlog(database)

    def begin(self, call: ModelCall, now: float) -> ModelCall:
        """Return the call as it goes out now: with a key of its own, and with what its cache likely holds."""
        prompt = self._recent.with_warmth(call.prompt, call.endpoint, call.target.traits.lifetime, now)
        return call.replace(at=now, key=random.getrandbits(63), prompt=prompt)

    async def book(self, settled: Settled, ticket: int | None = None) -> None:
        """Write the call's row in a transaction of its own, or later if that fails, and count it.

        A turn's failed attempt gives its lease's `ticket`. Its verdict is dropped if the row comes too late
        for the next attempt to read, since that one then counts the same break.
        """
        late, booked = settled if ticket is None else settled.without_verdict(), None

        def write(tx: Tx) -> Settled:
            in_time = ticket is None or sessions.lock(tx, settled.entry.session_id) == ticket
            self.write(tx, kept := settled if in_time else late)
            return kept

        try:
            booked = await self._backlog.write(write, partial(self._write_once, late))
        finally:
            self.count(booked or late)

    def book_later(self, settled: Settled) -> None:
        """Count the call, and write its row once the database answers, unless it has the row after all."""
        self._backlog.keep(partial(self._write_once, settled))
        self.count(settled)

    @asynccontextmanager
    async def booking(self, settled: Settled) -> AsyncIterator[None]:
        """Guard the steps that lead to a call's booking. If they fail, it is booked without its verdict."""
        try:
            yield
        except BaseException as error:
            unkept = settled.without_verdict()
            if isinstance(error, StoreUnavailable | asyncio.CancelledError):  # its commit may yet go through
                self.book_later(unkept)
            else:
                await self.book(unkept)
            raise

    def write(self, tx: Tx, settled: Settled) -> None:
        """Write the call's row as part of a larger transaction. `count` it once that has committed."""
        calls.book(tx, settled.entry, touched=settled.renewed_cache)
        if settled.call.caps:
            end_reservation(settled.call, settled.entry.usage.cost_usd, tx)

    async def release(self, call: ModelCall) -> None:
        """Free what a call had reserved, since it was never sent or the provider refused it."""
        confirmed, work = self._reservations.forget(call.key), partial(end_reservation, call, None)
        if confirmed:
            await self._backlog.write(work)
        elif confirmed is not None:  # the write that reserves may still be on its way
            self._backlog.keep(work)

    async def revise(
        self, key: int, accounts: Sequence[str], change: Callable[[LedgerEntry], LedgerEntry]
    ) -> None:
        """Change the figures of the call with this key, if they are still an estimate."""

        def revise(tx: Tx) -> tuple[LedgerEntry, LedgerEntry] | None:
            if (old := calls.find_estimate(tx, key, lock=True)) is None:
                return None
            calls.replace_estimate(tx, old, new := change(old))
            spending.charge(tx, accounts, (new.usage.cost_usd or 0) - (old.usage.cost_usd or 0))
            return old, new

        if revised := await self._backlog.write(revise):
            self._metrics.count_revision(*revised)

    async def keep_up(self) -> None:
        """Keep this replica's reservations alive, and book what failed writes and dead replicas left."""
        while True:
            await asyncio.sleep(self._reservations.beat_seconds)
            with suppress(StoreUnavailable):
                await self.catch_up()

    async def catch_up(self) -> None:
        await self._reservations.renew()
        await self._backlog.flush()
        async for entry in self._reservations.book_lost():
            self._metrics.count_call(entry, known_model=False)

    async def flush(self) -> None:
        """Try once more to write the rows that wait in memory, before the replica stops."""
        with suppress(StoreUnavailable):
            await self._backlog.flush()

    def _write_once(self, settled: Settled, tx: Tx) -> None:
        if not calls.is_booked(tx, settled.entry):
            self.write(tx, settled)

    def count(self, settled: Settled) -> None:
        """Show the call in the metrics and in its trace. It is no longer under way."""
        entry = settled.entry
        self._reservations.forget(settled.call.key)
        self._recent.note(settled.call.prompt, settled.call.endpoint, entry.at)
        self._metrics.count_call(entry, known_model=settled.call.target.known_model)
        settled.call.span.booked(entry)
        if entry.verdict and entry.verdict.cause is Cause.UNEXPLAINED:
            logger.error(
                "unexplained cache break in session %s: %s", entry.session_id, entry.verdict.divergence
            )

    def count_followed(self) -> None:
        """Count in the metrics a turn that read the cache which a warming wrote."""
        self._metrics.followed.inc()

    async def report(self, query: UsageQuery, offset: int = 0, limit: int = 1000) -> UsageReport:
        """Return a page of the groups, and the total over all of them."""

        def read(tx: Tx) -> UsageReport:
            [total] = usage.sums(tx, query.replace(group_by=()))
            return UsageReport(usage.sums(tx, query, offset, limit), total, warmings.report(tx, query))

        return await self._database.read(read)

    async def breaks(
        self, caller: Caller, query: UsageQuery, order: BreakOrder, after: int | None, limit: int
    ) -> list[Booking]:
        """Return a page of the caller's cache breaks, which follows the call with the id `after`."""
        own = query.replace(tenant=caller.tenant)
        found = await self._database.read(lambda tx: usage.breaks(tx, own, order, after, limit))
        return [
            call if caller.admin or _quotes_tenant(call) else call.replace(excerpt=None) for call in found
        ]


def _quotes_tenant(call: Booking) -> bool:
    """Whether a break's excerpt can hold only text that its tenant sent or may export.

    A stored session's system prompt and settings come from the profile's files, which are the operator's.
    """
    divergence = call.verdict.divergence if call.verdict else None
    relayed, of_tools = call.client is not None, call.excerpt is not None and call.excerpt.tools_only
    return relayed or of_tools or (divergence is not None and divergence.segment is Segment.MESSAGES)
