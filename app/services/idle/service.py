"""Visits an idle session just before its cache expires, and does what the policy says."""

import logging

from app import providers
from app.errors import Problem, StoreUnavailable
from app.services.conversation import log_parts
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.idle.decisions import Decisions
from app.services.idle.policy import STEP, Action, IdleSession, Rules, SummarySize, is_too_late
from app.services.model_calls.targets import Target, serving
from app.services.prefix import compaction, instructions, summaries
from app.services.profiles import epochs
from app.services.profiles.service import admits
from app.store import idle, jobs, sessions
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.calls import CallOptions, Purpose
from app.values.turns import Turn

logger = logging.getLogger(__name__)

_JOB = Purpose.KEEP_WARM.value


class IdleSessions:
    """Neither a ping nor a summary takes the session's lease, so no turn ever waits for one."""

    def __init__(self, core: Core, decisions: Decisions) -> None:
        self._decisions = decisions
        self._core = core
        core.hooks.turn_finishing.append(self._after_turn)
        core.jobs.handlers[_JOB] = self._visit

    def _after_turn(self, tx: Tx, conversation: Conversation, turn: Turn) -> None:
        if Rules.of(conversation.current_version.config).go_on_after(0) and (
            lifetime := _lifetime(conversation)
        ):
            touched_at = conversation.session.touched_at or self._core.clock()
            jobs.schedule(tx, turn.session_id, _JOB, touched_at + lifetime * STEP, {"sent": 0})

    async def _visit(self, job: Job) -> None:
        core, sent = self._core, job.payload["sent"]
        conversation = await core.conversations.peek(job.session_id)
        baseline, touched_at = conversation.state.baseline, conversation.session.touched_at
        if baseline is None or touched_at is None or not await self._will_be_read(conversation):
            return
        lifetime, now = _lifetime(conversation), core.clock()
        if lifetime is None or is_too_late(now - touched_at, lifetime):
            return
        if now < (due_at := touched_at + lifetime * STEP):  # a review has renewed the entry
            await core.database.write(lambda tx: _again(tx, conversation, due_at, sent))
            return

        rules, target = Rules.of(conversation.current_version.config), await core.targets.of(conversation)
        size = await self._summary_size(conversation, target, rules)
        waiting = IdleSession(baseline.held_tokens or 0, sent, bool(conversation.state.round), size)
        action = await self._decisions.next(conversation.session, rules, target, waiting)
        if action is Action.PING:
            await self._ping(conversation.replace(log=conversation.log[: baseline.length]), lifetime, sent)
        elif action is Action.SUMMARISE and rules.summarise_from is not None:
            await self._summarise(conversation, target, rules.summarise_from)

    async def _ping(self, last_request: Conversation, lifetime: float, sent: int) -> None:
        core = self._core
        try:
            call_result = await core.caller.call(last_request, (), Purpose.KEEP_WARM, CallOptions(ping=True))
        except StoreUnavailable:
            raise
        except Problem as problem:
            logger.info("stopped keeping session %s warm (%s)", last_request.session.id, problem.code)
            self._decisions.count_ping(None)
            return

        def book(tx: Tx) -> None:
            core.ledger.book_in(tx, last_request, call_result)
            if Rules.of(last_request.current_version.config).go_on_after(sent + 1):
                _again(tx, last_request, call_result.ledger_entry.at + lifetime * STEP, sent + 1)

        await core.database.write(book)
        core.ledger.count(call_result)
        self._decisions.count_ping(call_result.ledger_entry.usage)

    async def _summarise(self, conversation: Conversation, target: Target, when_idle: int) -> None:
        summary = await self._core.compactor.idle_summary(conversation, target, when_idle)
        state = conversation.state

        def keep(tx: Tx) -> None:
            if _still_idle(tx, conversation):
                idle.put_summary(tx, conversation.session.id, state.generation, state.length, summary)

        await self._core.database.write(keep)

    async def _summary_size(
        self, conversation: Conversation, target: Target, rules: Rules
    ) -> SummarySize | None:
        """None unless the service owns the history, and a summary would shorten it."""
        if rules.summarise_from is None:
            return None
        log, summary = conversation.log, summaries.idle_tokens(target, rules.summarise_from)
        tail = compaction.idle_tail_start(conversation, rules.summarise_from)
        if log_parts.tokens(log[:tail]) <= summary:
            return None
        if await self._core.database.read(lambda tx: idle.is_mirrored(tx, conversation.session.id)):
            return None
        return SummarySize(
            summary, compaction.prefix_tokens(conversation) + summary + log_parts.tokens(log[tail:])
        )

    async def _will_be_read(self, conversation: Conversation) -> bool:
        """Whether the session's next request can be expected to read what its last one wrote."""
        core, session, state = self._core, conversation.session, conversation.state
        baseline = state.baseline
        if session.status != "open" or not admits(conversation.current_version, session.tenant):
            return False
        if baseline is None or not baseline.held_tokens or conversation.prefix is None:
            return False
        if state.declared or (baseline.prefix, baseline.generation) != (state.prefix, state.generation):
            return False
        if await core.prefixes.shows_erased(conversation):
            return False
        # Tool results and approvals are no boundary, so they will read the cache whatever is pending.
        if not (state.awaited or state.approvals) and await self._is_due_a_rebuild(conversation):
            return False
        return baseline.endpoint in (await core.targets.of(conversation)).endpoints

    async def _is_due_a_rebuild(self, conversation: Conversation) -> bool:
        if instructions.timing(conversation.setup, free=False) is not None:
            return True
        pending = await self._core.boundaries.pending(conversation)
        if pending is None or pending.version == conversation.state.version:
            return False
        return epochs.timing(pending, self._core.clock(), free=False) is not None


def _lifetime(conversation: Conversation) -> float | None:
    settings = conversation.pinned.settings
    config, _ = serving(conversation, on_fallback=settings.on_fallback)
    return providers.traits(settings.kind, settings.model, config.cache, config.provider).lifetime


def _still_idle(tx: Tx, conversation: Conversation) -> bool:
    """Whether the session is open, and no turn has come since it was loaded. Holds until the commit."""
    sessions.lock(tx, conversation.session.id)
    session = sessions.find(tx, conversation.session.id, None)
    return (
        session is not None
        and session.status == "open"
        and session.state.baseline == conversation.state.baseline
    )


def _again(tx: Tx, conversation: Conversation, due_at: float, sent: int) -> None:
    """Schedule the next visit, unless a newer turn has scheduled its own."""
    if _still_idle(tx, conversation):
        jobs.schedule(tx, conversation.session.id, _JOB, due_at, {"sent": sent})
