"""Settles a relayed call in its conversation, and books it, in one transaction.

The verdict is reached against the stored last request, so that replicas count a break only once.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from cachetools import LRUCache

from app.errors import StoreUnavailable
from app.services.core import Core
from app.services.model_calls.parity import Comparison
from app.services.model_calls.settle import ModelCall, Settled, settle
from app.services.profiles.epochs import bucket_of
from app.services.relay import comparisons, matching
from app.services.relay.matching import Link
from app.services.relay.repairs.billing_line import is_for_the_host
from app.services.relay.replies import RelayedAnswer
from app.services.relay.request import Watch
from app.services.relay.shapes import kept_bytes
from app.store import relay, sessions
from app.store.tx import Tx
from app.values.base import new_id
from app.values.calls import Purpose
from app.values.parity import Cause
from app.values.profile import Repair
from app.values.relay import LastRequest
from app.values.sessions import Session, State

logger = logging.getLogger(__name__)

MAX_PENDING = 2000
_UNSTORED = 50_000


class Bookkeeper:
    def __init__(self, core: Core, on_closed: Callable[[str], None]) -> None:
        """`on_closed` gets the id of a session that turns out to have been ended or erased."""
        self._on_closed = on_closed
        self._unstored: LRUCache[str, float] = LRUCache(_UNSTORED)
        self._database = core.database
        self._ledger, metrics = core.ledger, core.metrics
        self._pending: set[asyncio.Task[None]] = set()
        self._newest: dict[str, asyncio.Task[None]] = {}
        self._unbooked = metrics.counter("relay_unbooked", "Relayed calls that the database did not take.")
        self._unobserved = metrics.counter(
            "relay_unobserved", "Relayed calls of which a part could not be read.", "part"
        )
        for part in ("request", "usage"):
            self._unobserved.labels(part)

    def begin_session(self, began: float) -> str:
        """Return the id for a session that its first booked call creates. `began` is a monotonic time."""
        session_id = new_id("ses")
        self._unstored[session_id] = began
        return session_id

    def is_unstored(self, session_id: str) -> bool:
        return self._unstored.get(session_id) is not None

    def drop_session(self, session_id: str) -> None:
        """Forget a session whose first request was refused. One that has a call being booked stays."""
        if session_id not in self._newest:
            self._unstored.pop(session_id, None)

    def book(self, watch: Watch, answer: RelayedAnswer) -> asyncio.Task[None]:
        """Start booking the call, after those of its session that came before it."""
        session_id = watch.call.session_id
        if watch.seen is None and session_id:
            self._unobserved.labels("request").inc()
        if answer.usage.input_tokens is None:
            self._unobserved.labels("usage").inc()
        earlier = self._newest.get(session_id) if session_id else None
        task = self._newest[session_id] = self.start(self._book(earlier, watch, answer))
        return task

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a change of the ledger as a task of its own, which outlives a client that hangs up."""
        self._pending.add(task := asyncio.create_task(work))
        task.add_done_callback(self._pending.discard)
        return task

    async def flush(self) -> None:
        """Wait for the calls that are being booked now."""
        if self._pending:
            await asyncio.wait(self._pending)

    async def _book(self, earlier: asyncio.Task[None] | None, watch: Watch, answer: RelayedAnswer) -> None:
        def write(tx: Tx) -> Settled:
            settled = _settle_in_session(tx, watch, answer, began)
            self._ledger.write(tx, settled)
            return settled

        call = watch.call
        try:
            if len(self._pending) > MAX_PENDING:
                raise StoreUnavailable
            if earlier is not None:
                await asyncio.wait([earlier])
            began = self._unstored.get(call.session_id)
            settled = await self._database.write(write)
            self._unstored.pop(call.session_id, None)
            if call.session_id != settled.call.session_id:
                self._on_closed(call.session_id)
            self._ledger.count(settled)
        except Exception as error:
            self._ledger.book_later(settle(call, answer))
            self._unbooked.inc()
            if not isinstance(error, StoreUnavailable):
                logger.exception("a relayed call could not be booked")
        finally:
            if self._newest.get(call.session_id) is asyncio.current_task():
                del self._newest[call.session_id]


def _settle_in_session(tx: Tx, watch: Watch, answer: RelayedAnswer, began: float | None) -> Settled:
    """Settle the call against its session's last request, and store a turn's request as the new last one."""
    call, seen, difference = watch.call, watch.seen, watch.difference
    if not call.session_id or (entered := _enter_session(tx, call, answer, began)) is None:
        return settle(call.replace(session_id=""), answer)
    last, idle = entered
    if last is not None and call.purpose is Purpose.COMPACTION and not answer.failed:
        relay.revise(tx, call.session_id, last.replace(compacting=True))
    if seen is None:
        return settle(call, answer)

    request = seen.outline
    how = matching.link(last, request, seen.scope) if last else None

    def judged(comparison: Comparison) -> Settled:
        if difference and comparison.changed[:1] == (difference[0].segment,):
            comparison = comparison.replace(divergence=difference[0], excerpt=difference[1])
        facts = comparison.replace(idle=idle, transient_tokens=seen.clock_bytes, conditions=seen.conditions)
        return settle(call, answer, facts)

    settled = judged(comparison := comparisons.compare(request, last, how, call.endpoint))
    missed = settled.entry.verdict and settled.entry.verdict.cause is Cause.PROVIDER_REPORTED_MISS
    if missed and last and last.billing_line != request.billing_line and not is_for_the_host(call.target):
        settled = judged(comparisons.with_billing_line(comparison))
    if settled.baseline is None:  # a compaction, a side request or a failure, which no later request extends
        if (
            last is not None
            and settled.entry.verdict
            and (answer.failed or call.purpose is Purpose.AUXILIARY)
        ):
            relay.revise(tx, call.session_id, last.replace(missed_since=settled.entry.verdict))
        return settled

    baseline, shape = settled.baseline, seen.shape.replace(kept=kept_bytes(last, request, how))
    if shape.unmarked and Repair.MARKERS not in shape.repairs and not call.target.traits.reports_writes:
        baseline = baseline.replace(held_tokens=0)  # a gateway's counts do not show that nothing was cached
    newest = LastRequest(
        head=comparisons.head_after(last.head, request) if last else request.head,
        messages=request.messages,
        baseline=baseline,
        earlier_head=last.head if last and how is Link.EXTENSION else request.head,
        reply=answer.digest,
        had_replies=request.has_reply(),
        stateful=request.body.stateful,
        billing_line=request.billing_line,
    )
    relay.put(tx, call.session_id, newest, matching.keys(newest, request, seen.scope, how))
    return settled.replace(entry=settled.entry.replace(shape=shape))


def _enter_session(
    tx: Tx, call: ModelCall, answer: RelayedAnswer, began: float | None
) -> tuple[LastRequest | None, float] | None:
    """Count the call in its session, and return the session's last request and how long it was idle.

    Return None if the session was ended or erased. `began` is given for a session that this call creates.
    """
    session_id, turns = call.session_id, int(call.purpose is Purpose.TURN and not answer.failed)
    if (touched_at := relay.count_call(tx, session_id, call.at, turns)) is not None:
        return relay.last_request(tx, session_id), call.at - (touched_at or call.at)
    if began is None:
        return None
    if call.user and relay.was_erased(tx, call.tenant, call.user, time.monotonic() - began):
        return None
    session = Session(
        id=session_id,
        tenant=call.tenant,
        profile=call.version.profile,
        user=call.user,
        lineage=session_id,
        bucket=bucket_of(call.tenant, call.user, session_id),
        metadata={"client": call.client},
        created_at=call.at,
        started_at=call.at,
        updated_at=call.at,
        state=State(setup="", turns=turns),
        kind="relay",
    )
    sessions.insert(tx, session)
    return None, 0.0
