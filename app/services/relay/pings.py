"""Brings relayed conversations to the ping loop, from the replica that holds their last request."""

from functools import partial

from app.providers import Failure, ProviderError
from app.providers.exchange import Delivery, Outgoing
from app.providers.forwarding import forward
from app.services.cache_model.policy import Rules
from app.services.core import Core
from app.services.idle.pings import Paused, Pings, Visit, idle_session, next_visit
from app.services.idle.skips import Skip
from app.services.model_calls.parity import Comparison
from app.services.model_calls.settle import ModelCall, settle
from app.services.relay.bookkeeper import Bookkeeper
from app.services.relay.held import HeldRequests
from app.services.relay.matching import stands_beside
from app.services.relay.paths import operation_at
from app.services.relay.ping_requests import as_ping, output_or_obstacle
from app.services.relay.profiles import RelayProfiles
from app.services.relay.recent import Recent
from app.services.relay.replies import RelayedAnswer, ReplyTap, answer_of
from app.services.relay.request import Observation
from app.store import relay, sessions
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import Purpose, Usage
from app.values.parity import Baseline
from app.values.profile import Version
from app.values.sessions import Session


class _Answered(Value):
    """A conversation's last request, as its timer remembers it. It holds no text."""

    call: ModelCall
    response_id: str | None
    awaits_tool: bool
    name: int | None
    """The key of the client's name for the conversation, if it gives one."""
    obstacle: Skip | None


class RelayPings:
    def __init__(
        self,
        core: Core,
        pings: Pings,
        profiles: RelayProfiles,
        recent: Recent,
        held: HeldRequests,
        bookkeeper: Bookkeeper,
    ) -> None:
        self._core = core
        self._pings = pings
        self._profiles = profiles
        self._recent = recent
        self._held = held
        self._bookkeeper = bookkeeper

    def after_reply(
        self, call: ModelCall, seen: Observation, answer: RelayedAnswer, size: int, *, is_side_call: bool
    ) -> ModelCall:
        """Hold the request and set the timer for its first ping. Return the call with its `ping_limit`."""
        found = output_or_obstacle(seen, call, answer, is_side_call=is_side_call)
        obstacle, limit = (found, None) if isinstance(found, Skip) else (None, found)
        call = call.replace(ping_limit=limit)
        visit = next_visit(_rules(call.version), call.target.traits.lifetime, call.at)
        ping = partial(as_ping, seen, call.target, call.session_id) if visit and not obstacle else None
        self._held.keep(call, seen, size, ping)
        if visit is not None:
            name = seen.scope.key() if seen.scope.named else None
            self._schedule(_Answered(call, answer.response_id, answer.awaits_tool, name, obstacle), visit)
        return call

    def _schedule(self, last: _Answered, visit: Visit) -> None:
        key = last.call.session_id, Purpose.KEEP_WARM.value
        self._core.jobs.timers.set(key, visit.due_at, partial(self._visit, last, visit.pings))

    async def _visit(self, last: _Answered, pings: int) -> None:
        outcome = None
        try:
            outcome = await self._offer_ping(last, pings) if self._recent.is_newest(last.call) else None
        finally:
            if isinstance(outcome, Visit) and self._recent.is_newest(last.call):
                self._schedule(last, outcome)
            else:
                self._held.end_pings(last.call)
        if isinstance(outcome, Skip):
            self._pings.skip(_rules(last.call.version), pings, outcome)

    async def _offer_ping(self, last: _Answered, pings: int) -> Visit | Skip | None:
        """Bring the conversation to the ping loop and return its next visit, or say why it gets none."""
        await self._bookkeeper.flush()
        found = await self._core.database.read(lambda tx: _waiting(tx, last))
        if not isinstance(found, tuple):
            return found
        (session, baseline), call = found, last.call
        version = await self._profiles.admit(session.profile, session.tenant)
        if version.config.relay and version.config.relay.credentials == "client":
            return Skip.CLIENT_KEY
        target = await self._profiles.target(version, call.target.model, call.target.traits.lifetime)
        target = target.under(call.target.mode)
        if call.endpoint not in target.endpoints:  # the key goes only to an address in the newest settings
            return Skip.WILL_BREAK
        if (request := await self._held.ping(call)) is None:
            return Skip.NO_MEMORY if self._recent.is_newest(call) else None
        ping = call.replace(version=version, target=target, purpose=Purpose.KEEP_WARM)
        state = idle_session(baseline, pings, last.awaits_tool, call.ping_limit)
        return await self._pings.visit(
            Paused(session, _rules(version), target, state, partial(self._send, ping, request, baseline))
        )

    async def _send(self, call: ModelCall, request: Outgoing, baseline: Baseline) -> Usage:
        core, target = self._core, call.target
        await core.authoriser.check_request(call.version, target, [target.model], billed=True)
        span = core.traces.model_call(target.provider.kind, target.model, request.endpoint, call.purpose)
        warm = call.prompt.replace(warm_tokens=call.prompt.tokens)
        call = core.ledger.begin(call.replace(span=span), core.clock()).replace(prompt=warm)
        same = Comparison(baseline.fingerprint, last=baseline, conditions=baseline.conditions or {})
        delivery, tap = Delivery(), None
        try:
            await core.authoriser.authorise(call, same)
            async with forward(core.transport, target.provider, request, delivery) as response:
                if response.status != 200:
                    raise ProviderError(Failure.REJECTED, "The provider refused a ping.")
                tap = ReplyTap(response, operation_at(request.method, request.path), core.settings)
                while await tap.read():
                    pass
            span.answered()
        except ProviderError as error:
            span.failed(error.code)
            raise
        finally:
            if answer := answer_of(delivery, tap):
                await core.ledger.book(settle(call, answer, same))
            else:
                await core.ledger.release(call)
        if answer is None:
            raise ProviderError(Failure.REJECTED, "The provider refused a ping.")
        return answer.usage


def _rules(version: Version) -> Rules:
    """Return the idle rules. A client's history is never summarised."""
    return Rules.of(version.config).replace(summarise_from=None)


def _waiting(tx: Tx, answered: _Answered) -> tuple[Session, Baseline] | Skip | None:
    """Return the session and its baseline, or why it gets no ping. None means that it has gone on."""
    session_id = answered.call.session_id
    session, last = sessions.find(tx, session_id, None), relay.last_request(tx, session_id)
    if session is None or session.status != "open" or last is None:
        return Skip.ENDED
    if (last.baseline.at, last.baseline.response_id) != (answered.call.at, answered.response_id):
        return None
    if answered.obstacle or last.compacting:
        return answered.obstacle or Skip.WILL_BREAK
    if answered.name is not None and not last.had_replies:
        # A client may ask for a title before it sends the conversation's first request.
        others = relay.candidates(tx, session.tenant, {"origin": [answered.name]}).values()
        if any(stands_beside(other.head, last.head) for other in others):
            return Skip.SIDE_REQUEST
    return (session, last.baseline) if last.baseline.held_tokens else Skip.NOT_CACHED
