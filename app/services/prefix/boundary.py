"""Step 3 of a turn, and the only place where a prefix changes. `plan.py` decides what changes."""

import logging
from dataclasses import dataclass
from typing import Literal

from app.errors import Problem
from app.providers import Failure, endpoints
from app.services.conversation.conversations import Conversation, Conversations
from app.services.conversation.hooks import Hooks
from app.services.model_calls import parity
from app.services.model_calls.targets import Targets
from app.services.prefix import compaction, instructions, setup_changes
from app.services.prefix.builder import Prefixes
from app.services.prefix.compaction import Compactor
from app.services.prefix.plan import OF_A_REBUILD, BoundaryKind, Plan, Situation, ToolsStep, plan
from app.services.prefix.setup_changes import SetupChange
from app.services.profiles import epochs
from app.services.profiles.epochs import Pending
from app.services.profiles.service import Profiles
from app.services.runtime.leases import Lease
from app.services.runtime.metrics import Metrics
from app.services.tools.pin import DISCOVERY_SECONDS, current_tools, with_skill_view
from app.services.tools.toolsets import Toolsets
from app.store import epochs as epoch_rows
from app.store import idle
from app.store.database import Database
from app.values.base import Clock, Value
from app.values.epochs import Head
from app.values.messages import Tool
from app.values.parity import Cause

logger = logging.getLogger(__name__)

PromptState = Literal["present", "missing", "null", "empty"]
_RETRY_COMPACTION_AFTER = 4
"""After a failed compaction, the log grows by this many entries before the next try."""
_FIRST_PROMPT_SECONDS = 900
"""How long a first prompt that was warmed waits for its turn, where the cache has no lifetime."""


class BoundaryResult(Value):
    conversation: Conversation
    pending: Pending | None = None
    """Epochs that are still waiting."""


def prompt_state(conversation: Conversation) -> PromptState:
    state, prefix = conversation.state, conversation.prefix
    if prefix is None or state.prefix is None:
        return "missing" if state.baseline is None else "null"
    return "present" if prefix.static.strip() and prefix.session.strip() else "empty"


def _declares_other_tools(before: Conversation, after: Conversation) -> bool:
    """Return whether a refresh has brought other `[client_tools]`, which then share its break."""
    old, new = before.pinned_version, after.pinned_version
    if old.id == new.id or not after.setup.has_frontend:
        return False
    return old.config.declared_tools != new.config.declared_tools


@dataclass
class Boundaries:
    database: Database
    profiles: Profiles
    conversations: Conversations
    targets: Targets
    prefixes: Prefixes
    toolsets: Toolsets
    compactor: Compactor
    hooks: Hooks
    metrics: Metrics
    clock: Clock

    async def before_turn(
        self,
        lease: Lease,
        stored: Conversation,
        setup_change: SetupChange,
        incoming: int,
        boundary_kind: BoundaryKind,
    ) -> BoundaryResult:
        """Apply whatever is due, and store it. `incoming` is the size of the turn's input in tokens."""
        if await self._has_stale_first_prompt(stored, setup_change):
            stored = stored.replace(prefix=None).with_state(prefix=None, baseline=None)
        found = prompt_state(stored)
        self.metrics.restores.labels(found).inc()
        if found == "missing":
            return BoundaryResult(await self._first_prompt(lease, stored, setup_change, incoming))
        if found == "present":
            stored = await self._without_erased(lease, stored)
        conversation = stored
        if found != "present":
            logger.warning("the stored prompt of session %s is %s; rebuilding it", stored.session.id, found)
            boundary_kind = BoundaryKind.TURN
        elif (shortened := await self._with_idle_summary(stored)) is not None:
            conversation, boundary_kind = shortened, BoundaryKind.TURN
        elif boundary_kind is BoundaryKind.TURN and await self.will_compact(stored, incoming):
            conversation = await self._try_to_compact(lease, stored)
        return await self._cross(lease, stored, conversation, setup_change, boundary_kind)

    async def will_change(self, stored: Conversation, setup_change: SetupChange) -> bool:
        """Return whether a turn's boundary would build the prefix anew now. This stores nothing."""
        if prompt_state(stored) != "present" or await self.prefixes.shows_erased(stored):
            return True
        situation, _ = await self._survey(stored, stored, setup_change, BoundaryKind.TURN)
        pending = await self.pending(stored)
        decided = plan(situation, pending if pending and pending.needs_rebuild else None, self.clock())
        return bool(decided.declared) or situation.tools_differ

    async def will_compact(self, stored: Conversation, incoming: int) -> bool:
        """Return whether a turn with an input of so many tokens would begin with a compaction."""
        if stored.prefix is None:
            return False
        try:
            target = await self.targets.of(stored)
            compaction.check_fits(stored, target, incoming)
        except Problem:  # no compaction can help, but a pending refresh or another model may
            return False
        return compaction.is_due(stored, target, incoming)

    async def compact(
        self,
        lease: Lease,
        stored: Conversation,
        *,
        keep_tail: bool = True,
        too_large: Failure = Failure.OVERFLOW,
    ) -> Conversation:
        stored = await self._without_erased(lease, stored)
        target = await self.targets.of(stored)
        compacted = await self.compactor.compact(
            lease, stored, target, keep_tail=keep_tail, too_large=too_large
        )
        return (await self._cross(lease, stored, compacted, SetupChange(), BoundaryKind.TURN)).conversation

    async def reload_tools(
        self, lease: Lease, stored: Conversation, setup_change: SetupChange
    ) -> Conversation:
        if prompt_state(stored) == "missing":
            return await self._first_prompt(lease, stored, setup_change, 0)
        return (
            await self._cross(
                lease, stored, stored, setup_change.replace(tools_now=True), BoundaryKind.RELOAD
            )
        ).conversation

    async def pending(self, conversation: Conversation) -> Pending | None:
        """Return the refreshes that the session has yet to apply. It reads nothing unless an epoch is new."""
        session, state, newest = conversation.session, conversation.state, conversation.newest_epoch
        if newest <= max(state.applied_epoch, state.checked_epoch):
            return None
        since = await self.database.read(
            lambda tx: epoch_rows.between(tx, session.profile, session.id, state.applied_epoch, newest)
        )
        return epochs.pending(since, session)

    async def _has_stale_first_prompt(self, stored: Conversation, setup_change: SetupChange) -> bool:
        """Return whether a warming built a first prompt that has since gone cold or out of date."""
        warming, last = stored.state.warming, stored.state.baseline
        if warming is None or not warming.first:
            return False
        if last is None or parity.is_cold(self.clock() - last.at, last.lifetime or _FIRST_PROMPT_SECONDS):
            return True
        setup = setup_changes.applied(stored, setup_change).setup
        if instructions.wanted(setup) != setup.instructions:
            return True
        if (pending := await self.pending(stored)) and pending.urgent:
            return False  # that refresh rebuilds it, and counts its break
        _, version = await self._first_version(stored)
        return version != stored.state.version

    async def _first_version(self, stored: Conversation) -> tuple[Head, str]:
        """Return the profile as a new session finds it now, and the version that this one would begin on."""
        session, newest = stored.session, stored.newest_epoch
        head = await self.profiles.head(session.profile)
        since = []
        if newest > head.default_epoch:
            since = await self.database.read(
                lambda tx: epoch_rows.between(tx, session.profile, session.id, head.default_epoch, newest)
            )
        return head, epochs.first_version(head, since, session)

    async def _first_prompt(
        self, lease: Lease, stored: Conversation, setup_change: SetupChange, incoming: int
    ) -> Conversation:
        head, version = await self._first_version(stored)
        conversation = instructions.taken(setup_changes.applied(stored, setup_change)).replace(head=head)
        conversation = await self._on_version(conversation, version, stored.newest_epoch)
        tools = await lease.unless_stopped(current_tools(self.toolsets, conversation, DISCOVERY_SECONDS))
        conversation = await self.prefixes.rebuild(conversation, tools, refreshed=True)
        compaction.check_fits(conversation, await self.targets.of(conversation), incoming)
        saved = await self.conversations.save(
            lease, stored, conversation.with_state(started=True, declared=())
        )
        if not stored.state.started:
            for hook in self.hooks.session_started:
                await hook(saved.session)
        return saved

    async def _without_erased(self, lease: Lease, stored: Conversation) -> Conversation:
        """Rebuild a prompt that shows erased memory, before a compaction could send it once more."""
        if (checked := await self.prefixes.without_erased(stored)) is stored:
            return stored
        saved = await self.conversations.save(lease, stored, checked)
        if checked.prefix is not stored.prefix:
            self.metrics.rebuilds.labels(stored.session.profile).inc()
        return saved

    async def _with_idle_summary(self, stored: Conversation) -> Conversation | None:
        """Apply a stored idle summary, but only past the usual lifetime, for which it was written."""
        if stored.current_version.config.compaction.when_idle is None:
            return None
        cold, _ = await self.cache_outlook(stored, surely=False)
        if not cold:
            return None
        state = stored.state
        summary = await self.database.read(
            lambda tx: idle.find_summary(tx, stored.session.id, state.generation, state.length)
        )
        if summary is None:
            return None
        return self.compactor.use_idle_summary(stored, await self.targets.of(stored), summary)

    async def _try_to_compact(self, lease: Lease, stored: Conversation) -> Conversation:
        try:
            return await self.compactor.compact(lease, stored, await self.targets.of(stored))
        except (compaction.NothingToCompact, compaction.SummaryFailed) as problem:
            logger.warning("session %s was not compacted (%s)", stored.session.id, problem.code)
            return stored.with_state(compact_after=len(stored.log) + _RETRY_COMPACTION_AFTER)

    async def _cross(
        self,
        lease: Lease,
        stored: Conversation,
        conversation: Conversation,
        setup_change: SetupChange,
        boundary_kind: BoundaryKind,
    ) -> BoundaryResult:
        """Plan, apply and store what is due. `conversation` is `stored`, or `stored` after a compaction."""
        situation, tools = await self._survey(stored, conversation, setup_change, boundary_kind)
        conversation, pending = situation.conversation, None
        in_round = boundary_kind is BoundaryKind.TOOL_ROUND
        changes_provider = in_round and await self._changes_provider(conversation)
        if changes_provider:
            situation = situation.replace(moving=any(await self.cache_outlook(stored)))
        if situation.takes_epochs or changes_provider:
            pending = await self.pending(conversation)
            if pending is not None and not pending.needs_rebuild:
                conversation, pending = conversation.with_state(applied_epoch=pending.last_epoch), None
            if pending is None and conversation.newest_epoch > conversation.state.checked_epoch:
                conversation = conversation.with_state(checked_epoch=conversation.newest_epoch)

        decided = plan(situation, pending, self.clock())
        conversation = await self._apply(decided, stored, conversation, tools, setup_change)
        if conversation is not stored:
            conversation = await self.conversations.save(lease, stored, conversation)
        if decided.rebuild:
            self.metrics.rebuilds.labels(conversation.session.profile).inc()
        return BoundaryResult(conversation, None if decided.refresh else pending)

    async def _changes_provider(self, conversation: Conversation) -> bool:
        """Return whether a pending refresh moves the session to another provider.

        Such a refresh cannot wait for the end of a tool round, which the old provider may never answer.
        """
        if (pending := await self.pending(conversation)) is None:
            return False
        wanted = await self.profiles.version(conversation.session.profile, pending.version)
        old, new = (self.targets.provider(each.config) for each in (conversation.pinned_version, wanted))
        return (old.kind, endpoints(old)) != (new.kind, endpoints(new))

    async def _survey(
        self,
        stored: Conversation,
        conversation: Conversation,
        setup_change: SetupChange,
        boundary_kind: BoundaryKind,
    ) -> tuple[Situation, tuple[Tool, ...]]:
        """Return the facts that the plan rests on, and the tools as far as they are known."""
        lost, in_round = prompt_state(stored) != "present", boundary_kind is BoundaryKind.TOOL_ROUND
        cold, moving = (False, False) if in_round or lost else await self.cache_outlook(stored)
        conversation = setup_changes.applied(conversation, setup_change)
        causes = [] if lost else setup_changes.causes(stored, conversation)
        if causes == [Cause.SETTINGS_CHANGE] and (restated := self.prefixes.restated(conversation)):
            conversation, causes = restated, []
        tools = pinned = stored.tools
        appends = not lost and "tools" in conversation.pinned.settings.appends
        every_turn = appends or conversation.current_version.config.tool_updates == "between_turns"
        if listed := setup_change.tools_now or lost or (every_turn and not in_round):
            tools = await current_tools(self.toolsets, conversation, DISCOVERY_SECONDS if lost else 0)
        if appends:
            conversation, pinned = self.prefixes.amend(conversation, tools), tools
        forced = (*causes, *[Cause.SYSTEM_PROMPT_REBUILD] * setup_change.rebuild)
        situation = Situation(
            conversation,
            boundary_kind,
            forced=OF_A_REBUILD if lost else forced,
            compacted=conversation.state.compactions > stored.state.compactions,
            cold=cold,
            moving=moving,
            tools_listed=listed,
            tools_differ=tools != pinned,
        )
        return situation, tools

    async def _apply(
        self,
        decided: Plan,
        stored: Conversation,
        conversation: Conversation,
        tools: tuple[Tool, ...],
        setup_change: SetupChange,
    ) -> Conversation:
        if decided.refresh is not None:
            conversation = await self._refreshed(conversation, decided.refresh, setup_change)
        if decided.tools is ToolsStep.LIST or _declares_other_tools(stored, conversation):
            tools = await current_tools(self.toolsets, conversation, 0)
        elif decided.tools is ToolsStep.ADD_SKILL_VIEW:
            tools = await with_skill_view(self.toolsets, conversation, tools)

        declared = decided.declared
        if tools != conversation.tools or prompt_state(stored) != "present":
            declared = (*declared, decided.toolset_change)
        if decided.rebuild:
            conversation = await self.prefixes.rebuild(
                instructions.taken(conversation), tools, refreshed=decided.refresh is not None
            )
            conversation = conversation.with_state(rebuilt=True)
        elif declared:
            conversation = self.prefixes.repin(conversation, tools)
        return conversation if conversation.prefix is stored.prefix else conversation.declaring(*declared)

    async def cache_outlook(self, conversation: Conversation, *, surely: bool = True) -> tuple[bool, bool]:
        """Return whether the provider's cache is cold, and whether the session's endpoint is gone.

        Without `surely`, a cache counts as cold once its typical lifetime is over, though it may last longer.
        """
        baseline, touched_at = conversation.state.baseline, conversation.session.touched_at
        if baseline is None or touched_at is None:
            return True, False
        try:
            target = await self.targets.of(conversation)
        except Problem:
            return False, True
        lifetime = target.traits.longest_lifetime if surely else target.traits.lifetime
        cold = parity.is_cold(self.clock() - touched_at, lifetime)
        return cold, baseline.endpoint not in target.endpoints

    async def _on_version(
        self, conversation: Conversation, version_id: str, applied_epoch: int
    ) -> Conversation:
        pinned_version = await self.profiles.version(conversation.session.profile, version_id)
        current_version = await self.profiles.in_force(pinned_version, conversation.head)
        changed = conversation.with_state(
            version=version_id, applied_epoch=applied_epoch, checked_epoch=conversation.newest_epoch
        )
        return changed.replace(pinned_version=pinned_version, current_version=current_version)

    async def _refreshed(
        self, conversation: Conversation, pending: Pending, setup_change: SetupChange
    ) -> Conversation:
        conversation = await self._on_version(conversation, pending.version, pending.last_epoch)
        return self.with_served_model(conversation) if setup_change.model is None else conversation

    def with_served_model(self, conversation: Conversation) -> Conversation:
        """Drop a client's choice of model if the conversation's new version cannot serve it."""
        model, config = conversation.setup.model, conversation.pinned_version.config
        if model is None:
            return conversation
        kind = self.targets.provider(config).kind
        same_kind = kind is conversation.state.kind or conversation.on_fallback
        if same_kind and self.targets.offers(config, kind, model):
            return conversation
        return conversation.replace(setup=conversation.setup.replace(model=None))
