"""Renews an idle session's cache entry shortly before it expires, up to the profile's cap."""

import logging

from app import providers
from app.errors import Problem, StoreUnavailable
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.model_calls.parity import EXPIRY_MARGIN
from app.services.profiles import epochs
from app.services.profiles.service import admits
from app.store import jobs, sessions
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.calls import CallOptions, Purpose
from app.values.turns import Turn

logger = logging.getLogger(__name__)

_JOB = Purpose.KEEP_WARM.value
_PING_AT = 0.9
"""Of the lifetime."""


class KeepWarm:
    def __init__(self, core: Core) -> None:
        self._core = core
        core.hooks.turn_finishing.append(self._after_turn)
        core.jobs.handlers[_JOB] = self._run

    def _after_turn(self, tx: Tx, conversation: Conversation, turn: Turn) -> None:
        if conversation.current_version.config.cache.keep_warm_pings and (
            lifetime := _lifetime(conversation)
        ):
            touched_at = conversation.session.touched_at or self._core.clock()
            jobs.schedule(tx, turn.session_id, _JOB, touched_at + lifetime * _PING_AT, {"sent": 0})

    async def _run(self, job: Job) -> None:
        core, sent = self._core, job.payload["sent"]
        conversation = await core.conversations.peek(job.session_id)
        baseline, touched_at = conversation.state.baseline, conversation.session.touched_at
        if baseline is None or touched_at is None or not await self._worth_keeping(conversation, sent):
            return
        lifetime, now = _lifetime(conversation), core.clock()
        if lifetime is None or now >= touched_at + lifetime * (1 - EXPIRY_MARGIN):
            return  # too late: a ping would pay for a whole rewrite
        if now < (due_at := touched_at + lifetime * _PING_AT):  # a review has renewed the entry
            await core.database.write(lambda tx: _again(tx, conversation, due_at, sent))
            return

        last_request = conversation.replace(log=conversation.log[: baseline.length])
        try:
            call_result = await core.caller.call(last_request, (), Purpose.KEEP_WARM, CallOptions(ping=True))
        except StoreUnavailable:
            raise
        except Problem as problem:
            logger.info("stopped keeping session %s warm (%s)", job.session_id, problem.code)
            return

        def book(tx: Tx) -> None:
            core.ledger.book_in(tx, last_request, call_result)
            if sent + 1 < conversation.current_version.config.cache.keep_warm_pings:
                _again(tx, conversation, call_result.ledger_entry.at + lifetime * _PING_AT, sent + 1)

        await core.database.write(book)
        core.ledger.count(call_result)

    async def _worth_keeping(self, conversation: Conversation, sent: int) -> bool:
        """Whether the session's next request can be expected to read what its last one wrote."""
        core, session, state = self._core, conversation.session, conversation.state
        baseline, current_version = state.baseline, conversation.current_version
        if (
            session.status != "open"
            or sent >= current_version.config.cache.keep_warm_pings
            or not admits(current_version, session.tenant)
        ):
            return False
        if baseline is None or not baseline.held_tokens or conversation.prefix is None:
            return False
        if state.declared or (baseline.prefix, baseline.generation) != (state.prefix, state.generation):
            return False
        # Tool results are no boundary, so they will read the cache whatever is pending.
        pending = None if state.awaited else await core.boundaries.pending(conversation)
        if pending and pending.version != state.version and epochs.timing(pending, core.clock(), free=False):
            return False
        return baseline.endpoint in (await core.targets.of(conversation)).endpoints


def _lifetime(conversation: Conversation) -> float | None:
    settings, config = conversation.pinned.settings, conversation.pinned_version.config
    return providers.traits(settings.kind, settings.model, config.cache, config.provider).lifetime


def _again(tx: Tx, conversation: Conversation, due_at: float, sent: int) -> None:
    """Schedule the next ping, unless the session has ended or a newer turn has scheduled its own."""
    session_id = conversation.session.id
    sessions.lock(tx, session_id)
    session = sessions.find(tx, session_id, None)
    if session and session.status == "open" and session.state.baseline == conversation.state.baseline:
        jobs.schedule(tx, session_id, _JOB, due_at, {"sent": sent})
