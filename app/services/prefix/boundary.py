"""Step 3 of a turn, and the only place where a prefix changes: everything pending rides on one break."""

import logging
from enum import Enum, auto
from typing import Literal

from app.errors import Problem
from app.services.conversation.conversations import Conversation, Conversations
from app.services.conversation.hooks import Hooks
from app.services.model_calls import parity
from app.services.model_calls.targets import Targets
from app.services.prefix import compaction, setup_changes
from app.services.prefix.builder import Prefixes
from app.services.prefix.compaction import Compactor
from app.services.prefix.setup_changes import SetupChange
from app.services.profiles import epochs
from app.services.profiles.epochs import Pending
from app.services.profiles.service import Profiles
from app.services.runtime.leases import Lease
from app.services.runtime.metrics import Metrics
from app.services.tools.pin import DISCOVERY_SECONDS, current_tools, with_skill_view
from app.services.tools.toolsets import Toolsets
from app.store import epochs as epoch_rows
from app.store.database import Database
from app.values.base import Clock, Value
from app.values.parity import Cause, Declared, Timing

logger = logging.getLogger(__name__)

PromptState = Literal["present", "missing", "null", "empty"]
_OF_A_REBUILD = [Cause.MODEL_SWITCH, Cause.SYSTEM_PROMPT_REBUILD, Cause.SETTINGS_CHANGE]
"""What a rebuild may change. The verdict keeps those that the bytes bear out."""
_REPINS = (Cause.COMPRESSION, Cause.TOOLSET_CHANGE)
"""Until a reply has paid for one of these, the pin can change again for nothing."""
_RETRY_COMPACTION_AFTER = 4
"""Log entries."""


class BoundaryKind(Enum):
    TURN = auto()
    """A turn's input, or a compaction."""
    TOOL_ROUND = auto()
    """No boundary: only the client's own wish can break the prefix."""
    RELOAD = auto()
    """No request follows, so epochs wait for the turn that does."""


class BoundaryResult(Value):
    conversation: Conversation
    pending: Pending | None = None
    """Epochs that are still waiting."""


def prompt_state(conversation: Conversation) -> PromptState:
    state, prefix = conversation.state, conversation.prefix
    if prefix is None or state.prefix is None:
        return "missing" if state.baseline is None else "null"
    return "present" if prefix.static.strip() and prefix.session.strip() else "empty"


class Boundaries:
    def __init__(
        self,
        database: Database,
        profiles: Profiles,
        conversations: Conversations,
        targets: Targets,
        prefixes: Prefixes,
        toolsets: Toolsets,
        compactor: Compactor,
        hooks: Hooks,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._database = database
        self._profiles = profiles
        self._conversations = conversations
        self._targets = targets
        self._prefixes = prefixes
        self._toolsets = toolsets
        self._compactor = compactor
        self._hooks = hooks
        self._metrics = metrics
        self._clock = clock

    async def before_turn(
        self,
        lease: Lease,
        stored: Conversation,
        setup_change: SetupChange,
        incoming: int,
        boundary_kind: BoundaryKind,
    ) -> BoundaryResult:
        """Apply whatever is due, and store it. `incoming` is the size of the turn's input in tokens."""
        found = prompt_state(stored)
        self._metrics.restores.labels(found).inc()
        if found == "missing":
            return BoundaryResult(await self._first_prompt(lease, stored, setup_change, incoming))
        conversation = stored
        if found != "present":
            logger.warning("the stored prompt of session %s is %s; rebuilding it", stored.session.id, found)
            boundary_kind = BoundaryKind.TURN
        elif boundary_kind is BoundaryKind.TURN:
            conversation = await self._compact_if_due(lease, stored, incoming)
        return await self._cross(lease, stored, conversation, setup_change, boundary_kind)

    async def compact(self, lease: Lease, stored: Conversation, *, keep_tail: bool = True) -> Conversation:
        target = await self._targets.of(stored)
        compacted = await self._compactor.compact(lease, stored, target, keep_tail=keep_tail)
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
        """While no epoch is newer than the last one looked at, this reads nothing."""
        session, state, newest = conversation.session, conversation.state, conversation.newest_epoch
        if newest <= max(state.applied_epoch, state.checked_epoch):
            return None
        since = await self._database.read(
            lambda tx: epoch_rows.between(tx, session.profile, session.id, state.applied_epoch, newest)
        )
        return epochs.fold(since, session.lineage)

    async def _first_prompt(
        self, lease: Lease, stored: Conversation, setup_change: SetupChange, incoming: int
    ) -> Conversation:
        session, newest = stored.session, stored.newest_epoch
        head = await self._profiles.head(session.profile)
        since = []
        if newest > head.default_epoch:
            since = await self._database.read(
                lambda tx: epoch_rows.between(tx, session.profile, session.id, head.default_epoch, newest)
            )
        conversation = setup_changes.applied(stored, setup_change).replace(head=head)
        conversation = await self._on_version(
            conversation, epochs.first_version(head, since, session.lineage), newest
        )
        tools = await current_tools(self._toolsets, conversation, DISCOVERY_SECONDS)
        conversation = await self._prefixes.rebuild(conversation, tools, refreshed=True)
        compaction.check_fits(conversation, await self._targets.of(conversation), incoming)
        saved = await self._conversations.save(
            lease, stored, conversation.with_state(started=True, declared=())
        )
        if not session.state.started:
            for hook in self._hooks.session_started:
                await hook(saved.session)
        return saved

    async def _compact_if_due(self, lease: Lease, stored: Conversation, incoming: int) -> Conversation:
        try:
            target = await self._targets.of(stored)
            compaction.check_fits(stored, target, incoming)
        except Problem:  # no compaction can help, but a pending refresh or another model may
            return stored
        if not compaction.is_due(stored, target, incoming):
            return stored
        try:
            return await self._compactor.compact(lease, stored, target)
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
        """`conversation` is `stored`, or its compaction."""
        lost, in_round = prompt_state(stored) != "present", boundary_kind is BoundaryKind.TOOL_ROUND
        compacted = conversation.state.compactions > stored.state.compactions
        cold, moving = (False, False) if in_round or lost else await self._cache_outlook(stored)

        # First what cannot wait: the client's wish, a lost prompt, and tools that are wanted at once.
        conversation = setup_changes.applied(conversation, setup_change)
        forced = _OF_A_REBUILD if lost else setup_changes.causes(stored, conversation)
        declared = [Declared(cause) for cause in forced]
        tools = pinned = () if stored.prefix is None else stored.prefix.pin.tools
        every_turn = conversation.current_version.config.tool_updates == "between_turns" and not in_round
        if eager := setup_change.tools_now or lost or every_turn:
            tools = await current_tools(self._toolsets, conversation, DISCOVERY_SECONDS if lost else 0)

        # Then epochs, which come along for nothing if the cache is lost anyway.
        pending = refresh = None
        if boundary_kind is BoundaryKind.TURN or (in_round and forced):
            free = cold or moving or tools != pinned or bool(forced) or _already_broken(conversation)
            pending = await self.pending(conversation)
            refresh = epochs.timing(pending, self._clock(), free=free)
            if pending is not None and refresh is not None:
                conversation, pending = await self._refreshed(conversation, pending, setup_change), None
                declared += [Declared(cause, refresh) for cause in _OF_A_REBUILD]
            elif pending is None and conversation.newest_epoch > conversation.state.checked_epoch:
                conversation = conversation.with_state(checked_epoch=conversation.newest_epoch)

        # Last the tools that waited, which a refresh alone leaves pinned.
        unpaid = not in_round and any(claim.cause in _REPINS for claim in conversation.state.declared)
        if (cold or unpaid) and not eager:
            tools = await current_tools(self._toolsets, conversation, 0)
        elif refresh is not None:
            tools = await with_skill_view(self._toolsets, conversation, tools)
        if tools != pinned or lost:
            declared.append(Declared(Cause.TOOLSET_CHANGE, Timing.FORCED if eager else Timing.WAITED))

        rewords = Cause.MODEL_SWITCH in forced or Cause.SYSTEM_PROMPT_REBUILD in forced
        if rebuild := refresh is not None or compacted or rewords:
            conversation = await self._prefixes.rebuild(conversation, tools, refreshed=refresh is not None)
            conversation = conversation.with_state(rebuilt=True)
        elif declared:
            conversation = self._prefixes.repin(conversation, tools)
        if conversation.prefix is not stored.prefix:
            conversation = conversation.declaring(*declared)
        if conversation is not stored:
            conversation = await self._conversations.save(lease, stored, conversation)
        if rebuild:
            self._metrics.rebuilds.inc()
        return BoundaryResult(conversation, pending)

    async def _cache_outlook(self, conversation: Conversation) -> tuple[bool, bool]:
        """Whether the provider's cache is cold, and whether the session's endpoint is gone."""
        baseline, touched_at = conversation.state.baseline, conversation.session.touched_at
        if baseline is None or touched_at is None:
            return True, False
        try:
            target = await self._targets.of(conversation)
        except Problem:
            return False, True
        cold = parity.is_cold(self._clock() - touched_at, target.traits.lifetime)
        return cold, baseline.endpoint not in target.endpoints

    async def _on_version(
        self, conversation: Conversation, version_id: str, applied_epoch: int
    ) -> Conversation:
        pinned_version = await self._profiles.version(conversation.session.profile, version_id)
        current_version = await self._conversations.current_version(
            pinned_version, applied_epoch, conversation.head
        )
        changed = conversation.with_state(
            version=version_id, applied_epoch=applied_epoch, checked_epoch=conversation.newest_epoch
        )
        return changed.replace(pinned_version=pinned_version, current_version=current_version)

    async def _refreshed(
        self, conversation: Conversation, pending: Pending, setup_change: SetupChange
    ) -> Conversation:
        """A client's earlier choice of model lapses with its provider, or when the profile withdraws it."""
        conversation = await self._on_version(conversation, pending.version, pending.epoch)
        model, config = conversation.setup.model, conversation.pinned_version.config
        if model is None or setup_change.model is not None:
            return conversation
        kind = self._targets.provider(config).kind
        if kind is conversation.state.kind and self._targets.offers(config, kind, model):
            return conversation
        return conversation.replace(setup=conversation.setup.replace(model=None))


def _already_broken(conversation: Conversation) -> bool:
    """Whether the next request will differ from the last, whatever else is decided."""
    state, baseline = conversation.state, conversation.state.baseline
    return baseline is None or (baseline.prefix, baseline.generation) != (state.prefix, state.generation)
