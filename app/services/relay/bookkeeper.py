"""Writes a relayed call to the ledger, with its verdict, in one transaction.

The verdict is reached against the stored last request, so that replicas count a break only once.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from cachetools import LRUCache

from app.errors import StoreUnavailable
from app.services.core import Core
from app.services.model_calls import parity
from app.services.model_calls.ledger import with_prices
from app.services.profiles.epochs import bucket
from app.services.relay import matching, verdicts
from app.services.relay.matching import Link
from app.services.relay.repairs import savings
from app.services.relay.replies import Reading
from app.services.relay.request import Observation, Watched
from app.store import calls, relay, sessions
from app.store.tx import Tx
from app.values.base import new_id
from app.values.calls import Purpose
from app.values.parity import Baseline, Divergence, Excerpt, Verdict
from app.values.relay import LastRequest
from app.values.sessions import Session, State
from app.values.turns import LedgerEntry

logger = logging.getLogger(__name__)

MAX_PENDING = 2000
_UNSTORED = 50_000
Place = tuple[Divergence, Excerpt] | None


class Bookkeeper:
    def __init__(self, core: Core, on_closed: Callable[[str], None]) -> None:
        """`on_closed` gets the id of a session that turns out to have been ended or erased."""
        self._on_closed = on_closed
        self._unstored: LRUCache[str, float] = LRUCache(_UNSTORED)
        self._database = core.database
        self._metrics = metrics = core.metrics
        self._pending: set[asyncio.Task[None]] = set()
        self._newest: dict[str, asyncio.Task[None]] = {}
        self._unbooked = metrics.counter("relay_unbooked", "Relayed calls that the database did not take.")
        self._unobserved = metrics.counter(
            "relay_unobserved", "Relayed calls of which a part could not be read.", "part"
        )
        for part in ("request", "usage"):
            self._unobserved.labels(part)

    def begin_session(self, began: float) -> str:
        """A new session's id. `began` is by the monotonic clock. Only such a session is ever created."""
        session_id = new_id("ses")
        self._unstored[session_id] = began
        return session_id

    def is_unstored(self, session_id: str) -> bool:
        return self._unstored.get(session_id) is not None

    def book(
        self, watched: Watched, seen: Observation | None, reading: Reading, place: Place
    ) -> asyncio.Task[None]:
        if seen is None and watched.session_id:
            self._unobserved.labels("request").inc()
        if reading.usage.input_tokens is None:
            self._unobserved.labels("usage").inc()
        earlier = self._newest.get(watched.session_id) if watched.session_id else None
        task = self._newest[watched.session_id] = asyncio.create_task(
            self._book(earlier, watched, seen, reading, place)
        )
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        return task

    async def book_ping(self, watched: Watched, reading: Reading) -> None:
        """A ping renews the session's cache, and is no activity of the session's own."""
        entry = _entry(watched.replace(purpose=Purpose.KEEP_WARM), reading)
        daily = watched.version.config.budget.daily_usd is not None
        await self._database.write(lambda tx: calls.book(tx, entry, touched=True, daily=daily))
        self._metrics.count_call(entry, known_model=watched.target.known_model)
        watched.span.booked(entry)

    async def settle(self) -> None:
        """Wait for the calls that are being booked now."""
        if self._pending:
            await asyncio.wait(self._pending)

    async def _book(
        self,
        earlier: asyncio.Task[None] | None,
        watched: Watched,
        seen: Observation | None,
        reading: Reading,
        place: Place,
    ) -> None:
        entry = _entry(watched, reading)
        try:
            if len(self._pending) > MAX_PENDING:
                raise StoreUnavailable
            if earlier is not None:
                await asyncio.wait([earlier])
            began = self._unstored.get(watched.session_id)
            entry = await self._database.write(
                lambda tx: _write(tx, entry, watched, seen, reading, place, began)
            )
            self._unstored.pop(watched.session_id, None)
            if watched.session_id != entry.session_id:
                self._on_closed(watched.session_id)
        except Exception as error:
            self._unbooked.inc()
            if not isinstance(error, StoreUnavailable):
                logger.exception("a relayed call could not be booked")
        finally:
            if self._newest.get(watched.session_id) is asyncio.current_task():
                del self._newest[watched.session_id]
        self._metrics.count_call(entry, known_model=watched.target.known_model)
        watched.span.booked(entry)


def _entry(watched: Watched, reading: Reading) -> LedgerEntry:
    entry = LedgerEntry(
        session_id=watched.session_id,
        turn_id=None,
        tenant=watched.tenant,
        profile=watched.version.profile,
        version=None,
        epoch=0,
        purpose=watched.purpose,
        model=watched.target.model,
        at=watched.at,
        usage=reading.usage,
        uncached_cost_usd=None,
        response_id=reading.response_id,
        awaits_tool=reading.awaits_tool,
        client=watched.client,
    )
    return with_prices(entry, watched.target)


def _write(
    tx: Tx,
    entry: LedgerEntry,
    watched: Watched,
    seen: Observation | None,
    reading: Reading,
    place: Place,
    began: float | None,
) -> LedgerEntry:
    turn = watched.purpose is Purpose.TURN
    if not watched.session_id or (entered := _enter_session(tx, watched, began)) is None:
        entry = entry.replace(session_id="")
    else:
        last, idle = entered
        if seen is not None and turn:
            entry = _judge_and_remember(tx, entry, last, idle, watched, seen, reading, place)
        elif last is not None and watched.purpose is Purpose.COMPACTION:
            relay.revise(tx, watched.session_id, last.replace(compacting=True))
    calls.book(tx, entry, touched=turn, daily=watched.version.config.budget.daily_usd is not None)
    return entry


def _enter_session(tx: Tx, watched: Watched, began: float | None) -> tuple[LastRequest | None, float] | None:
    """Count the call in its session, and say how long that was idle. None if it was ended or erased.

    `began` is given for a session that is not stored yet, and this creates it.
    """
    session_id, turns = watched.session_id, int(watched.purpose is Purpose.TURN)
    if (touched_at := relay.count_call(tx, session_id, watched.at, turns)) is not None:
        return relay.last_request(tx, session_id), watched.at - (touched_at or watched.at)
    if began is None:
        return None
    if watched.user and relay.was_erased(tx, watched.tenant, watched.user, time.monotonic() - began):
        return None
    session = Session(
        id=session_id,
        tenant=watched.tenant,
        profile=watched.version.profile,
        user=watched.user,
        key=None,
        lineage=session_id,
        parent_id=None,
        status="open",
        metadata={"client": watched.client},
        created_at=watched.at,
        started_at=watched.at,
        updated_at=watched.at,
        touched_at=None,
        revision=1,
        state=State(setup="", turns=turns),
        kind="relay",
    )
    sessions.insert(tx, session, bucket(session_id))
    return None, 0.0


def _judge_and_remember(
    tx: Tx,
    entry: LedgerEntry,
    last: LastRequest | None,
    idle: float,
    watched: Watched,
    seen: Observation,
    reading: Reading,
    place: Place,
) -> LedgerEntry:
    request, target, usage = seen.outline, watched.target, entry.usage
    how = matching.link(last, request, seen.scope) if last else None
    verdict = Verdict("new")
    if last and how:
        verdict = verdicts.judge(
            last, request, how, endpoint=watched.endpoint, idle=idle, usage=usage, traits=target.traits
        )
    if place and verdict.divergence and place[0].segment is verdict.divergence.segment:
        verdict, entry = verdict.replace(divergence=place[0]), entry.replace(excerpt=place[1])
    if verdict.lost_tokens:
        entry = entry.replace(lost_usd=target.rewrite_cost(verdict.lost_tokens))

    extended = last if how in (Link.EXTENSION, Link.REPEAT) else None
    held = parity.held_tokens(
        usage, target.traits, extended.baseline if extended and not verdict.cause else None
    )
    if held and not target.traits.reports_writes:  # the moved clock will not come again
        held = max(held - seen.clock_bytes, 0)
    newest = LastRequest(
        head=verdicts.head_after(last.head, request) if last else request.head,
        messages=request.messages,
        baseline=Baseline(
            fingerprint=verdicts.fingerprint(request),
            prefix="",
            generation=0,
            length=len(request.messages),
            endpoint=watched.endpoint,
            at=watched.at,
            input_tokens=usage.input_tokens,
            held_tokens=held,
            response_id=reading.response_id,
            lifetime=target.traits.lifetime,
        ),
        symptoms=seen.symptoms,
        earlier_head=last.head if last and how is Link.EXTENSION else request.head,
        reply=reading.digest,
        had_replies=request.replies(),
        stateful=request.body.stateful,
    )
    relay.put(tx, watched.session_id, newest, matching.keys(newest, request, seen.scope, how))
    repairs = watched.version.config.relay.repairs if watched.version.config.relay else ()
    saved = savings.estimate(extended, request, seen.symptoms, repairs, idle=idle, usage=usage, target=target)
    relay.add_savings(tx, entry.profile, entry.at, saved)
    return entry.replace(verdict=verdict)
