"""Runs beside the forwarding: finds a request's conversation, and has the call booked."""

import asyncio
import time
from contextlib import suppress

from xxhash import xxh3_64_intdigest

from app.errors import StoreUnavailable
from app.services.core import Core
from app.services.idle.pings import Pings
from app.services.model_calls import conditions
from app.services.model_calls.settle import ModelCall
from app.services.relay import comparisons, headers, matching, users
from app.services.relay.bookkeeper import Bookkeeper
from app.services.relay.held import HeldRequests
from app.services.relay.lifetimes import asked_lifetime
from app.services.relay.outline import outline
from app.services.relay.pings import RelayPings
from app.services.relay.profiles import RelayProfiles
from app.services.relay.prompts import prompt_of
from app.services.relay.recent import Recent
from app.services.relay.repairs import in_force
from app.services.relay.replies import RelayedAnswer
from app.services.relay.request import Observation, Prepared, Watch
from app.services.relay.shapes import shape_of
from app.services.runtime.heavy import off_loop
from app.store import relay
from app.values.base import dumps
from app.values.budgets import Scope
from app.values.calls import Purpose


class Watcher:
    def __init__(self, core: Core, profiles: RelayProfiles, pings: Pings) -> None:
        self._database = core.database
        self._clock = core.clock
        self._authoriser, self._ledger = core.authoriser, core.ledger
        self._profiles = profiles
        self.recent = Recent()
        self.held = HeldRequests(core.settings.request_cache_bytes)
        self.bookkeeper = Bookkeeper(core, self._forget)
        self._pings = RelayPings(core, pings, profiles, self.recent, self.held, self.bookkeeper)
        held = core.metrics.gauge("relay_held_bytes", "Memory for relayed conversations' last requests.")
        held.set_function(lambda: self.held.size)
        core.hooks.session_closed.append(self._forget)

    async def watch(self, request: Prepared, purpose: Purpose) -> Watch:
        """Find the request's session or begin one, and describe the call for the ledger."""
        began = time.monotonic()
        await asyncio.sleep(0)  # the request goes out first
        incoming, target = request.incoming, request.target
        user = users.as_sent(incoming.headers, request.body)
        seen, session_id, is_side_call = None, "", False
        if headers.is_auxiliary(incoming.headers):
            purpose = Purpose.AUXILIARY
        if not incoming.operation.embeds:
            seen = await off_loop(request.body.weight if request.body else 0, _observe, request, user)
            # What this replica expects next stays expected after an auxiliary request.
            found = await self._claim(seen, request.at) if seen and purpose is not Purpose.AUXILIARY else None
            if seen and not found:
                found, is_side_call = await self._find(seen)
            session_id = found or self.bookkeeper.begin_session(began)
        compacts = headers.asks_for_compaction(incoming.headers) or (
            seen and seen.outline.body.asks_for_compaction
        )
        if seen is not None and (lifetime := asked_lifetime(seen.outline.body, target.traits)):
            target = await self._profiles.target(incoming.version, request.model, lifetime)
            target = target.under(request.target.mode)
        name = users.session_user(user)
        call = ModelCall(
            session_id=session_id,
            tenant=incoming.tenant,
            version=incoming.version,
            purpose=Purpose.COMPACTION if compacts else purpose,
            user=name,
            client=headers.client_name(incoming.headers),
            target=target,
            endpoint=request.endpoint,
            at=request.at,
            span=request.span,
            lineage=session_id,
            person=Scope(incoming.tenant, incoming.version.profile, user=name) if name else None,
            prompt=prompt_of(request, seen.outline if seen else None),
        )
        return Watch(self._ledger.begin(call, request.at), seen, is_side_call=is_side_call)

    async def authorise(self, watch: Watch) -> None:
        """Reserve the call's input cost, as estimated from its session's last request, or refuse it."""
        call, seen, comparison = watch.call, watch.seen, None
        if seen and (
            last := await self._database.read_by_key(lambda tx: relay.last_request(tx, call.session_id))
        ):
            how = matching.link(last, seen.outline, seen.scope)
            comparison = comparisons.compare(seen.outline, last, how, call.endpoint)
            comparison = comparison.replace(idle=call.at - last.baseline.at)
        await self._authoriser.authorise(call, comparison)

    def refused(self, watch: Watch) -> asyncio.Future[None]:
        """Undo what `watch` and `authorise` did for a request that costs nothing."""
        if not self.recent.give_back(watch.call.session_id):
            self.bookkeeper.drop_session(watch.call.session_id)
        return self.bookkeeper.start(self._ledger.release(watch.call))

    def accepted(self, watch: Watch, answer: RelayedAnswer | None = None) -> None:
        """Note what the session's next request should begin with.

        It is first called as the reply begins, since a client may send that request before the reply ends.
        """
        call, seen = watch.call, watch.seen
        if seen is None or call.purpose is not Purpose.TURN:
            return
        request, scope = seen.outline, seen.scope
        self.recent.began(call)
        if not request.body.stateful:
            reply = answer.digest if answer else None
            self.recent.expect(scope.key(*request.messages), call, request.head, reply)
        if answer and answer.response_id and request.body.is_stored:
            self.recent.expect(scope.response_key(answer.response_id), call, request.head)

    def answered(self, watch: Watch, answer: RelayedAnswer, size: int) -> asyncio.Future[None]:
        """Start booking the call. `size` is the memory that its body takes."""
        call, seen = watch.call, watch.seen
        if self.recent.closed_during(call):  # booking it there would bring an erased session back
            watch = Watch(call.replace(session_id="", user=None), None)
        elif seen is not None:
            if before := self.held.last_request(call.session_id):
                watch = watch.replace(difference=comparisons.locate(before.outline, seen.outline))
            if call.purpose is Purpose.TURN and not answer.failed:
                self.accepted(watch, answer)
                call = self._pings.after_reply(call, seen, answer, size, is_side_call=watch.is_side_call)
                watch = watch.replace(call=call)
        return self.bookkeeper.book(watch, answer)

    def _forget(self, session_id: str) -> None:
        self.recent.forget(session_id, self._clock())
        self.held.forget(session_id)

    async def _claim(self, seen: Observation, now: float) -> str | None:
        """Return the session that this replica expects the request in, unless another has closed it."""
        session_id = self.recent.claim(seen, now)
        if session_id is None or self.bookkeeper.is_unstored(session_id):
            return session_id
        with suppress(StoreUnavailable):
            if not await self._database.read_by_key(lambda tx: relay.is_open(tx, session_id)):
                self._forget(session_id)
                return None
        return session_id

    async def _find(self, seen: Observation) -> tuple[str | None, bool]:
        """Search the database for the session, as after a restart or a change to the history.

        If there is none, also say whether the request only asks something about another session.
        """
        if search_keys := matching.search_keys(seen.outline, seen.scope):
            await self.bookkeeper.flush()
            with suppress(StoreUnavailable):
                candidates = await self._database.read(
                    lambda tx: relay.candidates(tx, seen.scope.tenant, search_keys)
                )
                if found := matching.best(candidates, seen.outline, seen.scope):
                    return found, False
                return None, any(
                    matching.is_side_request(one.head, seen.outline) for one in candidates.values()
                )
        return None, False


def _observe(request: Prepared, user: str) -> Observation | None:
    """Return what the request is compared and found by, or None if its body cannot be watched."""
    incoming, body, repaired = request.incoming, request.body, request.repaired
    if body is None or not body.history:
        return None
    written = outline(body)
    name = headers.conversation_name(incoming.headers) or bytes(body.fields.get("conversation", b""))
    name = b"" if name == b"null" else name
    owner = dumps((incoming.tenant, incoming.version.profile, body.protocol, users.usable(user)))
    sent = headers.for_another_body(request.outgoing.headers)
    keyless = {key: value for key, value in sent.items() if key not in headers.CREDENTIALS}
    account = request.endpoint + (incoming.tenant if incoming.settings.credentials == "client" else "")
    return Observation(
        outline=outline(repaired.cached) if repaired else written,
        scope=matching.Scope(
            incoming.tenant,
            xxh3_64_intdigest(owner + name),
            bool(name),
            headers.has_unique_name(incoming.headers),
            headers.follows_compaction(incoming.headers),
        ),
        shape=shape_of(written, request.target, in_force(incoming.version.config), account),
        clock_bytes=repaired.clock_bytes if repaired else 0,
        outgoing=request.outgoing.replace(headers=keyless, body=b""),
        members=repaired.members if repaired else body.fields,
        conditions=conditions.of_relayed(sent, incoming.query, body.fields),
    )
