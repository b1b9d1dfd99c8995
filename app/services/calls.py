"""Steps 4 to 6 of a turn: assemble, check parity, call. No other code can send a request to a model."""

import logging
import time
from collections.abc import Callable, Sequence

from app.errors import Problem
from app.providers import Failure, ProviderError, Transport, wire_for
from app.services import parity
from app.services.conversations import Conversation
from app.services.lru import Lru
from app.services.metrics import Metrics
from app.services.targets import Target, Targets
from app.store import blocks, calls, log
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock, Value
from app.values.calls import CallOptions, Delta, Purpose, Reply, Request, Usage
from app.values.messages import Entry, Message
from app.values.parity import Baseline, Cause, Divergence, Excerpt, Segment
from app.values.turns import Call

logger = logging.getLogger(__name__)

_LASTING = (Failure.OUTAGE, Failure.TIMEOUT)
_CUTS_BEFORE_MOVING = 2
"""A stream that breaks cannot be retried, so it takes turns in a row to show a lasting failure."""


class Answer(Value):
    reply: Reply
    call: Call
    sent: tuple[Entry, ...]
    """What the request added to the log."""
    request: Request
    comparison: parity.Comparison
    target: Target
    endpoint: str


class Calls:
    def __init__(
        self, database: Database, transport: Transport, targets: Targets, metrics: Metrics, clock: Clock
    ) -> None:
        self._database = database
        self._transport = transport
        self._targets = targets
        self._metrics = metrics
        self._clock = clock
        self._cut_streams: Lru[str, tuple[str, ...]] = Lru(10_000)

    async def call(
        self,
        conversation: Conversation,
        messages: Sequence[Message],
        purpose: Purpose,
        options: CallOptions,
        *,
        turn_id: str | None = None,
        on_delta: Callable[[Delta], None] | None = None,
        target: Target | None = None,
    ) -> Answer:
        """Send the conversation's prefix and log, followed by `messages`. Nothing is stored."""
        session, baseline = conversation.session, conversation.state.baseline
        target = target or await self._targets.of(conversation)
        await self._check_budget(conversation)

        wire = conversation.wire
        sent = tuple([wire.encode(message) for message in messages])
        entries = conversation.log + sent
        previous = baseline.length if baseline and baseline.generation == conversation.state.generation else 0
        request = wire.assemble(conversation.pinned, entries, previous if previous <= len(entries) else 0)

        comparison = parity.compare(request, baseline.fingerprint if baseline else None)

        options = _completed(options, conversation, target, purpose)
        route = self._route(conversation, target, purpose)
        for endpoint in route:
            at = self._clock()
            try:
                reply = await self._transport.send(
                    target.provider,
                    target.endpoints[endpoint],
                    request,
                    options,
                    trace_id=f"{session.id}.{turn_id or '-'}.{purpose.value}",
                    affinity=session.lineage,
                    taken=lambda call_id: f'"{call_id}"'.encode() in request.history,
                    on_delta=on_delta and self._timed(on_delta),
                )
                break
            except ProviderError as error:
                if error.failure in _LASTING and error.output_began:
                    self._cut_streams.put(
                        session.id, (*(self._cut_streams.get(session.id) or ()), endpoint)[-20:]
                    )
                if error.failure not in _LASTING or error.output_began or endpoint == route[-1]:
                    raise
                logger.warning("endpoint %s keeps failing; trying the next", endpoint)
        self._cut_streams.drop(session.id)
        call = _priced(conversation, target, reply, purpose, turn_id, at)
        return Answer(reply, call, sent, request, comparison, target, endpoint)

    def _route(self, conversation: Conversation, target: Target, purpose: Purpose) -> list[str]:
        """The endpoints to try. A review or a ping is only worth sending to the one that has the cache."""
        session, baseline = conversation.session, conversation.state.baseline
        route = target.route(session.lineage, baseline.endpoint if baseline else None)
        if purpose not in (Purpose.TURN, Purpose.COMPACTION):
            return route[:1]
        if cuts := self._cut_streams.get(session.id):
            route.sort(key=lambda endpoint: cuts.count(endpoint) // _CUTS_BEFORE_MOVING)
        return route

    async def judge(self, conversation: Conversation, answer: Answer) -> tuple[Answer, Baseline]:
        """Give a turn's call its verdict, and make its request the baseline of the next."""
        state, call, target = conversation.state, answer.call, answer.target
        baseline, changed = state.baseline, answer.comparison.changed
        moved = baseline is not None and baseline.endpoint != answer.endpoint and Segment.MODEL not in changed
        verdict = parity.judge(
            baseline,
            changed,
            state.declared,
            moved=moved,
            idle=call.at - (conversation.session.touched_at or call.at),
            usage=call.usage,
            traits=target.traits,
        )
        if state.rebuilt:
            verdict = verdict.but(rebuilt=True)
        if baseline is not None and changed:
            divergence, excerpt = await self._locate(conversation, baseline, answer)
            verdict, call = verdict.but(divergence=divergence), call.but(excerpt=excerpt)
        if verdict.cause is Cause.UNEXPLAINED:
            logger.error("unexplained cache break in session %s: %s", call.session_id, verdict.divergence)
        if verdict.lost_tokens and target.rates:
            call = call.but(lost_usd=rewrite_cost(target, verdict.lost_tokens))
        return answer.but(call=call.but(verdict=verdict)), Baseline(
            fingerprint=answer.comparison.fingerprint,
            prefix=state.prefix or "",
            generation=state.generation,
            length=len(conversation.log) + len(answer.sent),
            endpoint=answer.endpoint,
            at=call.at,
            input_tokens=call.usage.input_tokens,
            held_tokens=parity.held_tokens(call.usage, target.traits, None if changed or moved else baseline),
            response_id=answer.reply.response_id,
            lifetime=target.traits.lifetime,
        )

    def book_in(self, tx: Tx, conversation: Conversation, answer: Answer) -> None:
        """Write the call to the ledger. `count` it once the transaction has committed."""
        touched = answer.call.verdict is not None or not answer.comparison.changed
        daily = conversation.live.config.budget.daily_usd is not None
        calls.book(
            tx, answer.call, touched=touched and answer.call.purpose is not Purpose.COMPACTION, daily=daily
        )

    def count(self, answer: Answer) -> None:
        self._metrics.count_call(answer.call, known_model=answer.target.known_model)

    async def book(self, conversation: Conversation, answer: Answer) -> None:
        """For a call whose reply does not join the log: a side request, or a reply that was unusable."""
        await self._database.write(lambda tx: self.book_in(tx, conversation, answer))
        self.count(answer)

    async def _check_budget(self, conversation: Conversation) -> None:
        budget = conversation.live.config.budget
        if budget.session_usd is None and budget.daily_usd is None:
            return
        now = self._clock()
        by_session, today = await self._database.read(
            lambda tx: calls.spent(tx, conversation.session.id, now)
        )
        if budget.session_usd is not None and by_session >= budget.session_usd:
            detail = f"This session has spent its budget of ${budget.session_usd:g}. Start a new session."
            raise Problem(402, "budget_exceeded", detail)
        if budget.daily_usd is not None and today >= budget.daily_usd:
            detail = f"Today's budget of ${budget.daily_usd:g} is spent. It starts again at midnight UTC."
            raise Problem(402, "budget_exceeded", detail, retry_after=86_400 - now % 86_400)

    def _timed(self, on_delta: Callable[[Delta], None]) -> Callable[[Delta], None]:
        started: float | None = time.perf_counter()

        def deliver(delta: Delta) -> None:
            nonlocal started
            if started is not None:
                self._metrics.first_token.observe(time.perf_counter() - started)
                started = None
            on_delta(delta)

        return deliver

    async def _locate(
        self, conversation: Conversation, baseline: Baseline, answer: Answer
    ) -> tuple[Divergence, Excerpt | None]:
        segment = answer.comparison.changed[0]
        length = baseline.length if segment is Segment.MESSAGES else 0
        prefix, entries = await self._database.read(
            lambda tx: (
                blocks.get_prefix(tx, baseline.prefix),
                log.read(tx, conversation.session.id, baseline.generation, length),
            )
        )
        old = None if prefix is None else wire_for(prefix.settings.kind).assemble(prefix, entries, 0)
        if old is None or segment in parity.compare(old, baseline.fingerprint).changed:
            return Divergence(segment, None), None  # the stored copy is itself what changed
        return parity.locate(old, answer.request, segment)


def rewrite_cost(target: Target, tokens: int) -> float | None:
    """What it costs to prefill `tokens` again, above reading them from cache."""
    if target.rates is None:
        return None
    written = target.rates.cost(Usage(tokens, 0, tokens if target.traits.markers else 0, 0))
    read = target.rates.cost(Usage(tokens, tokens, 0, 0))
    return None if written is None or read is None else written - read


def _completed(
    options: CallOptions, conversation: Conversation, target: Target, purpose: Purpose
) -> CallOptions:
    if options.sampling.max_output_tokens is None:
        options = options.but(sampling=options.sampling.but(max_output_tokens=target.max_output_tokens))
    if purpose is Purpose.TURN and conversation.live.config.cache.diagnostics:
        baseline = conversation.state.baseline
        options = options.but(diagnose=True, previous_response_id=baseline and baseline.response_id)
    return options


def _priced(
    conversation: Conversation, target: Target, reply: Reply, purpose: Purpose, turn_id: str | None, at: float
) -> Call:
    session, rates = conversation.session, target.rates
    return Call(
        session_id=session.id,
        turn_id=turn_id,
        tenant=session.tenant,
        profile=session.profile,
        version=session.state.version,
        epoch=session.state.epoch,
        purpose=purpose,
        model=target.model,
        at=at,
        usage=reply.usage.but(cost_usd=rates.cost(reply.usage)) if rates else reply.usage,
        uncached_cost_usd=rates.uncached_cost(reply.usage) if rates else None,
        response_id=reply.response_id,
        diagnostics=reply.diagnostics,
    )
