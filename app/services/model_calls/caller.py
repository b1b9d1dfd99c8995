"""Assembles a stored session's request, then authorises, sends and settles it. All its calls go this way."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from cachetools import LRUCache

from app.providers import ProviderError, Traits, Transport, Wire
from app.providers.pings import most_output_under
from app.services.conversation import call_ids, inline_system, updates
from app.services.conversation.conversations import Conversation
from app.services.model_calls import comparisons
from app.services.model_calls.attempts import Attempts
from app.services.model_calls.authorise import Authoriser
from app.services.model_calls.estimates import LOOKBACK, Prompt, with_points
from app.services.model_calls.ledger import Ledger
from app.services.model_calls.result import CallResult
from app.services.model_calls.settle import Answer, ModelCall, settle
from app.services.model_calls.targets import Target, Targets
from app.services.runtime.leases import Cancelled, Lease
from app.services.runtime.metrics import Metrics
from app.services.runtime.traces import UNTRACED, Traces
from app.store.database import Database
from app.values.base import Clock
from app.values.budgets import Cap, person_in
from app.values.calls import COMMITTED, REHEARSING, CallOptions, Delta, Purpose, Reply, Request, Stop, Usage
from app.values.messages import Document, Entry, Message, Role, text_tokens
from app.values.parity import Cause
from app.values.prefix import Prefix

logger = logging.getLogger(__name__)

_CUTS_BEFORE_MOVING = 2
"""A session leaves an endpoint after this many broken streams in a row, since none can be retried."""
_CUTS_KEPT = 20


class ModelCaller:
    def __init__(
        self,
        database: Database,
        authoriser: Authoriser,
        transport: Transport,
        targets: Targets,
        ledger: Ledger,
        metrics: Metrics,
        traces: Traces,
        clock: Clock,
    ) -> None:
        self._database = database
        self._authoriser = authoriser
        self._transport = transport
        self._targets = targets
        self._ledger = ledger
        self._metrics = metrics
        self._traces = traces
        self._clock = clock
        self._cut_streams: LRUCache[str, tuple[str, ...]] = LRUCache(10_000)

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
        trailing_system: str = "",
        lease: Lease | None = None,
        allowance: Cap | None = None,
    ) -> CallResult:
        """Send the conversation's prefix and log, followed by `messages` and `trailing_system`.

        A turn's call or a warming is booked by the commit that follows it, and any other call here.
        Stopping the `lease` ends the call. If a client did that in mid-stream, the text so far is the reply.
        """
        session, wire = conversation.session, conversation.wire
        target = target or await self._targets.of(conversation)

        sent = tuple([wire.encode(message) for message in call_ids.paired(conversation, messages)])
        if purpose in (Purpose.TURN, Purpose.PROBE, Purpose.REHEARSAL):
            sent = updates.added_to(conversation, sent)
        entries = conversation.log + sent
        previous = conversation.state.unchanged_length
        request = wire.assemble(conversation.pinned, entries, previous if previous <= len(entries) else 0)
        if trailing := trailing_system and inline_system.for_one_call(wire, target.traits, trailing_system):
            request = request.replace(trailing=trailing.fragment)
        elif purpose is Purpose.WARM:
            request = request.replace(trailing=wire.placeholder(entries, target.traits))

        prompt = _prompt(conversation.pinned, entries, previous, target.traits, options)
        comparison = comparisons.compare(conversation, request, len(entries), purpose, self._clock())
        call = ModelCall(
            session_id=session.id,
            tenant=session.tenant,
            user=session.user,
            version=conversation.current_version,
            purpose=purpose,
            target=target,
            endpoint="",
            at=0,
            span=UNTRACED,
            lineage=session.lineage,
            person=person_in(session),
            prompt=prompt.replace(documents=((len(conversation.log), _document_bytes(messages)),)),
            turn_id=turn_id,
            prompt_version=session.state.version,
            epoch=session.state.epoch,
            ping_limit=most_output_under(request.settings, target.traits),
            allowance=allowance,
        )
        ticket = lease.ticket if lease else None
        attempts = Attempts(self._authoriser, self._ledger, comparison, ticket, self._clock)
        try:
            reply = await self._send(conversation, call, attempts, request, entries, options, on_delta, lease)
        except BaseException:
            await attempts.fail()
            raise

        (call, attempt), comparison = attempts.last, attempts.comparison
        answer = Answer(
            reply.usage, bool(reply.calls), reply.response_id, reply.diagnostics, attempt.reader.seen_tokens
        )
        settled = settle(call, answer, comparison)
        verdict = settled.entry.verdict
        if verdict and (comparison.changed or verdict.cause is Cause.PROVIDER_REPORTED_MISS):
            async with self._ledger.booking(settled):
                comparison = await comparisons.located(self._database, session.id, request, comparison)
            settled = settle(call, answer, comparison)
        if purpose not in COMMITTED:
            await self._ledger.book(settled)
        hidden: tuple[Entry, ...] = ()
        if trailing:
            hidden, reply = inline_system.after_reply(wire, target.traits, trailing, reply)
        return CallResult(reply, settled, sent, hidden)

    async def _send(
        self,
        conversation: Conversation,
        call: ModelCall,
        attempts: Attempts,
        request: Request,
        entries: Sequence[Entry],
        options: CallOptions,
        on_delta: Callable[[Delta], None] | None,
        lease: Lease | None,
    ) -> Reply:
        """Try the endpoints in order, until one replies. Each attempt gives the `call` its place and time."""
        session, target, purpose, turn_id = conversation.session, call.target, call.purpose, call.turn_id
        options = _completed(options, conversation, target, purpose)
        route = self._route(conversation, target, purpose)
        stream = (
            _Stream(on_delta, self._metrics.first_token.labels(session.profile).observe) if on_delta else None
        )
        for endpoint in route:
            address = target.endpoints[endpoint]
            span = self._traces.model_call(target.provider.kind, target.model, address, purpose)
            try:
                sending = self._transport.send(
                    target.provider,
                    address,
                    request,
                    options,
                    trace_id=f"{session.id}.{turn_id or '-'}.{purpose.value}",
                    affinity=session.affinity,
                    taken=lambda name: name in options.used_ids or _has_call(entries, name),
                    on_delta=stream.deliver if stream else None,
                    on_attempt=partial(attempts.begin, call.replace(endpoint=endpoint, span=span)),
                )
                reply = await (lease.unless_stopped(sending) if lease else sending)
                break
            except Cancelled:
                if stream is None or not stream.began:
                    raise
                reply = stream.so_far(conversation.wire, attempts.last[1].reader.usage())
                break
            except ProviderError as error:
                span.failed(error.code)
                if error.failure.lasting and error.output_began:
                    cuts = (*(self._cut_streams.get(session.id) or ()), endpoint)
                    self._cut_streams[session.id] = cuts[-_CUTS_KEPT:]
                if not error.failure.lasting or error.output_began or endpoint == route[-1]:
                    raise
                logger.warning("endpoint %s keeps failing; trying the next", endpoint)
        span.answered()
        self._cut_streams.pop(session.id, None)
        return reply

    def cuts_every_stream(self, conversation: Conversation, target: Target) -> bool:
        """Whether the session's streams have kept breaking at each of the target's endpoints."""
        cuts = self._cut_streams.get(conversation.session.id) or ()
        return all(cuts.count(endpoint) >= _CUTS_BEFORE_MOVING for endpoint in target.endpoints)

    def _route(self, conversation: Conversation, target: Target, purpose: Purpose) -> list[str]:
        """List the endpoints to try. A review or a ping is only worth sending where the cache is."""
        session, baseline = conversation.session, conversation.state.baseline
        route = target.route(session.affinity, baseline.endpoint if baseline else None)
        if purpose not in (Purpose.TURN, Purpose.COMPACTION, Purpose.PROBE, *REHEARSING):
            return route[:1]
        if cuts := self._cut_streams.get(session.id):
            route.sort(key=lambda endpoint: cuts.count(endpoint) // _CUTS_BEFORE_MOVING)
        return route


class _Stream:
    """Passes a reply's pieces on, times the first, and keeps the text in case the reply is stopped."""

    def __init__(self, on_delta: Callable[[Delta], None], on_first: Callable[[float], None]) -> None:
        self.began = False
        self._on_delta = on_delta
        self._on_first = on_first
        self._started = time.perf_counter()
        self._texts: list[str] = []

    def deliver(self, delta: Delta) -> None:
        if not self.began:
            self.began = True
            self._on_first(time.perf_counter() - self._started)
        if delta.kind == "text":
            self._texts.append(delta.text)
        self._on_delta(delta)

    def so_far(self, wire: Wire, usage: Usage) -> Reply:
        """Make a reply of the text. Unfinished reasoning has no signature, and half a call cannot run."""
        text = "".join(self._texts)
        entry = wire.encode(Message.of(Role.ASSISTANT, text)) if text.strip() else None
        return Reply(entry, text if entry else "", (), {}, Stop.CANCELLED, usage)


def _prompt(
    prefix: Prefix, entries: Sequence[Entry], previous: int, traits: Traits, options: CallOptions
) -> Prompt:
    """Size a request. Its entry number `previous` ended the last request, and is marked again."""
    shared = text_tokens(prefix.static, prefix.pin.rendered)
    prompt = Prompt(shared + text_tokens(prefix.session) + sum([entry.tokens for entry in entries]), shared)
    if traits.markers and not options.markers:
        return prompt
    start = hash((prefix.settings.model, prefix.settings.fields, prefix.static, prefix.pin.rendered))
    last = [
        (hash((prefix.session, entry.fragment)), entry.tokens, number == previous)
        for number, entry in enumerate(entries[-LOOKBACK:], max(len(entries) - LOOKBACK, 0) + 1)
    ]
    return with_points(prompt, start, last, markers=traits.markers)


def _has_call(entries: Sequence[Entry], call_id: str) -> bool:
    """Whether a call has this id. Only replies are searched, since tools' results are most of a history."""
    replies = b"".join([entry.fragment for entry in entries if entry.role is Role.ASSISTANT])
    return f'"{call_id}"'.encode() in replies


def _document_bytes(messages: Sequence[Message]) -> int:
    attached = [attachment for message in messages for attachment in message.attachments]
    return sum([len(attachment.url) for attachment in attached if isinstance(attachment, Document)])


def _completed(
    options: CallOptions, conversation: Conversation, target: Target, purpose: Purpose
) -> CallOptions:
    if options.sampling.max_output_tokens is None:
        options = options.replace(
            sampling=options.sampling.replace(max_output_tokens=target.max_output_tokens)
        )
    if purpose is Purpose.TURN and conversation.current_version.config.cache.diagnostics:
        baseline = conversation.state.baseline
        options = options.replace(diagnose=True, previous_response_id=baseline and baseline.response_id)
    return options
