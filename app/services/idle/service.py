"""Brings stored sessions to the ping loop, through durable jobs, and writes their idle summaries."""

from functools import partial

from app.providers.pings import most_output_under
from app.services.cache_model.policy import Rules, SummarySize
from app.services.conversation import log_parts
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.idle.pings import Paused, Pings, Visit, idle_session, next_visit
from app.services.idle.skips import Skip
from app.services.model_calls.targets import Target
from app.services.prefix import compaction, instructions, summaries
from app.services.profiles import epochs
from app.services.profiles.service import admits
from app.store import idle, jobs, sessions
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.calls import CallOptions, Purpose, Usage
from app.values.parity import Baseline
from app.values.turns import Turn

_JOB = Purpose.KEEP_WARM.value


class IdleSessions:
    """Neither a ping nor a summary takes the session's lease, so no turn ever waits for one."""

    def __init__(self, core: Core, pings: Pings) -> None:
        self._pings = pings
        self._core = core
        core.hooks.turn_finishing.append(self._after_turn)
        core.jobs.handlers[_JOB] = self._visit

    def _after_turn(self, tx: Tx, conversation: Conversation, turn: Turn) -> None:
        rules, baseline = Rules.of(conversation.current_version.config), conversation.state.baseline
        used_at = conversation.session.touched_at or self._core.clock()
        if baseline and (visit := next_visit(rules, baseline.lifetime, used_at)):
            _schedule(tx, conversation, visit)

    async def _visit(self, job: Job) -> None:
        core = self._core
        conversation = await core.conversations.peek(job.session_id)
        rules, sent = Rules.of(conversation.current_version.config), job.payload["sent"]
        if (baseline := conversation.state.baseline) is None:
            return
        if reason := await self._why_unread(conversation, baseline):
            self._pings.skip(rules, sent, reason)
            return
        target = await core.targets.of(conversation)
        size = await self._summary_size(conversation, target, rules)
        limit = most_output_under(conversation.pinned.settings, target.traits)
        state = idle_session(baseline, sent, bool(conversation.state.round), limit).replace(summary=size)
        ping = partial(self._ping, conversation.replace(log=conversation.log[: baseline.length]))
        summarise = partial(self._summarise, conversation, target, rules.summarise_from or 0)
        obstacle = Skip.SERVER_TOOL if limit is None else None
        paused = Paused(conversation.session, rules, target, state, ping, summarise, obstacle)
        if visit := await self._pings.visit(paused):
            await core.database.write(lambda tx: _come_back(tx, conversation, visit))

    async def _ping(self, last_request: Conversation) -> Usage:
        result = await self._core.caller.call(last_request, (), Purpose.KEEP_WARM, CallOptions(ping=True))
        return result.reply.usage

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
        """Size a summary, if the service owns the history and a summary would shorten it."""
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

    async def _why_unread(self, conversation: Conversation, baseline: Baseline) -> Skip | None:
        """Say why the session's next request will not read what its last one wrote, or None if it should."""
        core, session, state = self._core, conversation.session, conversation.state
        if session.status != "open" or not admits(conversation.current_version, session.tenant):
            return Skip.ENDED
        if not (baseline.held_tokens and baseline.length) or conversation.prefix is None:
            return Skip.NOT_CACHED
        if state.will_break:
            return Skip.WILL_BREAK
        if await core.prefixes.shows_erased(conversation):
            return Skip.WILL_BREAK
        # Tool results and approvals are no boundary, so they will read the cache whatever is pending.
        if not state.awaits_client and await self._is_due_other_text(conversation):
            return Skip.WILL_BREAK
        has_moved = baseline.endpoint not in (await core.targets.of(conversation)).endpoints
        return Skip.WILL_BREAK if has_moved else None

    async def _is_due_other_text(self, conversation: Conversation) -> bool:
        """Whether the next turn must take other instructions or another version.

        `Boundaries.will_change` also counts a rebuild of the same version, which usually keeps the cache.
        """
        if instructions.timing(conversation.setup, free=False) is not None:
            return True
        pending = await self._core.boundaries.pending(conversation)
        if pending is None or pending.version == conversation.state.version:
            return False
        return epochs.timing(pending, self._core.clock(), free=False) is not None


def _still_idle(tx: Tx, conversation: Conversation) -> bool:
    """Whether the session is open, and no turn has come since it was loaded. It stays so until the commit."""
    sessions.lock(tx, conversation.session.id)
    session = sessions.find(tx, conversation.session.id, None)
    return (
        session is not None
        and session.status == "open"
        and session.state.baseline == conversation.state.baseline
    )


def _come_back(tx: Tx, conversation: Conversation, visit: Visit) -> None:
    """Schedule the next visit, unless a newer turn has scheduled its own."""
    if _still_idle(tx, conversation):
        _schedule(tx, conversation, visit)


def _schedule(tx: Tx, conversation: Conversation, visit: Visit) -> None:
    jobs.schedule(tx, conversation.session.id, _JOB, visit.due_at, {"sent": visit.pings})
