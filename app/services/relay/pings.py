"""Keeps an idle relayed conversation's cache warm, from the replica that holds its last request."""

import logging
from functools import partial

from app.errors import Problem
from app.providers import Failure, ProviderError
from app.providers.forwarding import Outgoing, forward
from app.services.core import Core
from app.services.idle.decisions import Decisions
from app.services.idle.policy import STEP, Action, IdleSession, Rules, is_too_late
from app.services.model_calls.targets import Target
from app.services.relay.bookkeeper import Bookkeeper
from app.services.relay.paths import operation_at
from app.services.relay.ping_requests import as_ping
from app.services.relay.profiles import RelayProfiles
from app.services.relay.recent import Recent
from app.services.relay.replies import Reading, ReplyTap
from app.services.relay.request import Watched
from app.store import relay, sessions
from app.store.tx import Tx
from app.values.calls import Purpose
from app.values.profile import Version
from app.values.sessions import Session

logger = logging.getLogger(__name__)


class Pings:
    def __init__(
        self, core: Core, decisions: Decisions, profiles: RelayProfiles, recent: Recent, books: Bookkeeper
    ) -> None:
        self._core = core
        self._decisions = decisions
        self._profiles = profiles
        self._recent = recent
        self._books = books

    def after_reply(self, watched: Watched, reading: Reading) -> None:
        self._schedule(watched, reading, watched.at, 0)

    def _schedule(self, watched: Watched, reading: Reading, used_at: float, sent: int) -> None:
        if (lifetime := watched.target.traits.lifetime) and _rules(watched.version).go_on_after(sent):
            visit = partial(self._visit, watched, reading, used_at, sent)
            key = watched.session_id, Purpose.KEEP_WARM.value
            self._core.jobs.timers.set(key, used_at + lifetime * STEP, visit)

    async def _visit(self, watched: Watched, reading: Reading, used_at: float, sent: int) -> None:
        core, seen = self._core, self._recent.idle_request(watched)
        if seen is None or is_too_late(core.clock() - used_at, watched.target.traits.lifetime):
            return
        await self._books.settle()
        if (found := await core.database.read(lambda tx: _waiting(tx, watched, reading))) is None:
            return
        session, tokens = found
        version = await self._profiles.admit(session.profile, session.tenant)
        target = await self._profiles.target(version, watched.target.model, watched.target.traits.lifetime)
        if not self._still_offered(version, watched, target):
            return
        waiting = IdleSession(tokens, sent, reading.awaits_tool)
        if await self._decisions.next(session, _rules(version), target, waiting) is not Action.PING:
            return
        if (ping := as_ping(seen.outgoing, target, session.id)) is None:
            return

        span = core.traces.model_call(target.provider.kind, target.model, ping.endpoint, Purpose.KEEP_WARM)
        at, answer = core.clock(), None
        try:
            await core.ledger.check(version.config.budget, session.tenant, session.profile, session.id)
            answer = await self._send(ping, target)
            span.answered()
        except Problem as problem:
            span.failed(problem.code)
            logger.info("stopped keeping session %s warm (%s)", session.id, problem.code)
        self._decisions.count_ping(answer.usage if answer else None)
        if answer is not None:
            pinged = watched.replace(version=version, target=target, at=at, span=span)
            await self._books.book_ping(pinged, answer)
            if self._recent.idle_request(watched) is not None:
                self._schedule(watched.replace(version=version), reading, at, sent + 1)

    def _still_offered(self, version: Version, watched: Watched, target: Target) -> bool:
        """The profile's key goes only to an address and a model that its newest settings allow."""
        offered = self._core.targets.offers(version.config, target.provider.kind, target.model)
        return offered and watched.endpoint in target.endpoints

    async def _send(self, ping: Outgoing, target: Target) -> Reading:
        core = self._core
        tap = ReplyTap(operation_at(ping.method, ping.path), limit=core.settings.max_reply_bytes)
        async with forward(core.transport, target.provider, ping) as response:
            if response.status != 200:
                raise ProviderError(Failure.REJECTED, "The provider refused a ping.")
            while chunk := await response.read():
                tap.add(chunk)
        return tap.finish()


def _rules(version: Version) -> Rules:
    """The history is the client's, so it is never summarised. A client's own key is not kept for a ping."""
    if version.config.relay is None or version.config.relay.credentials == "client":
        return Rules()
    return Rules.of(version.config).replace(summarise_from=None)


def _waiting(tx: Tx, watched: Watched, reading: Reading) -> tuple[Session, int] | None:
    """The session and its cached tokens, unless it is over or another replica has a later request."""
    session, last = sessions.find(tx, watched.session_id, None), relay.last_request(tx, watched.session_id)
    if session is None or session.status != "open" or last is None or last.compacting:
        return None
    baseline = last.baseline
    if (baseline.at, baseline.response_id) != (watched.at, reading.response_id) or not baseline.held_tokens:
        return None
    return session, baseline.held_tokens
