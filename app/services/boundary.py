"""Step 3 of a turn, and the only place where a prefix changes: everything pending rides on one break."""

import logging
from typing import Literal

from app.errors import Problem
from app.services import compaction, epochs, parity
from app.services.compaction import Compactor
from app.services.conversations import Conversation, Conversations
from app.services.epochs import Pending
from app.services.hooks import Hooks
from app.services.leases import Lease
from app.services.metrics import Metrics
from app.services.prefixes import Prefixes, same_model
from app.services.profiles import Profiles
from app.services.targets import Targets
from app.services.tools.pin import DISCOVERY_SECONDS, current_tools
from app.services.tools.toolsets import Toolsets
from app.store import epochs as epoch_rows
from app.store.database import Database
from app.values.base import Clock, Value
from app.values.messages import Tool
from app.values.parity import Cause, Declared, Timing
from app.values.prefix import Choices
from app.values.sessions import Setup

logger = logging.getLogger(__name__)

PromptState = Literal["present", "missing", "null", "empty"]
_RETRY_COMPACTION_AFTER = 4
"""Log entries."""


class Wish(Value):
    """What a client asks to change. None leaves a thing as it is."""

    model: str | None = None
    tools: tuple[Tool, ...] | None = None
    toolsets: tuple[str, ...] | None = None
    instructions: str | None = None
    choices: Choices | None = None
    tools_now: bool = False
    """Update the pin at once, and not at the next free moment."""


class Crossing(Value):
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
        self, lease: Lease, stored: Conversation, wish: Wish, incoming: int, *, in_round: bool
    ) -> Crossing:
        """Apply whatever is due, and store it. `incoming` is the size of the turn's input in tokens."""
        found = prompt_state(stored)
        self._metrics.restores.labels(found).inc()
        if found == "missing":
            return Crossing(await self._first_prompt(lease, stored, wish, incoming))
        if found != "present":
            logger.warning("the stored prompt of session %s is %s; rebuilding it", stored.session.id, found)
            return await self._cross(lease, stored, stored, wish, lost=True)

        conversation = stored
        try:
            target = await self._targets.of(stored)
            compaction.check_fits(stored, target, incoming)
        except Problem:  # no compaction can help, but a pending refresh or another model may
            return await self._cross(lease, stored, stored, wish, quiet=in_round)
        if not in_round and compaction.is_due(stored, target, incoming):
            try:
                conversation = await self._compactor.compact(lease, stored, target)
            except (compaction.NothingToCompact, compaction.SummaryFailed) as problem:
                logger.warning("session %s was not compacted (%s)", stored.session.id, problem.code)
                conversation = stored.with_state(compact_after=len(stored.log) + _RETRY_COMPACTION_AFTER)
        return await self._cross(lease, stored, conversation, wish, quiet=in_round)

    async def compact(self, lease: Lease, stored: Conversation, *, keep_tail: bool = True) -> Conversation:
        target = await self._targets.of(stored)
        compacted = await self._compactor.compact(lease, stored, target, keep_tail=keep_tail)
        return (await self._cross(lease, stored, compacted, Wish())).conversation

    async def reload_tools(self, lease: Lease, stored: Conversation, wish: Wish) -> Conversation:
        wish = wish.but(tools_now=True)
        if prompt_state(stored) == "missing":
            return await self._first_prompt(lease, stored, wish, 0)
        lost = prompt_state(stored) != "present"
        return (await self._cross(lease, stored, stored, wish, lost=lost, between_turns=True)).conversation

    async def pending(self, conversation: Conversation) -> Pending | None:
        """While no epoch is newer than the last one looked at, this reads nothing."""
        session, state, newest = conversation.session, conversation.state, conversation.newest_epoch
        if newest <= max(state.stamp, state.seen):
            return None
        since = await self._database.read(
            lambda tx: epoch_rows.between(tx, session.profile, session.id, state.stamp, newest)
        )
        return epochs.fold(since, session.lineage)

    async def _first_prompt(
        self, lease: Lease, stored: Conversation, wish: Wish, incoming: int
    ) -> Conversation:
        session, newest = stored.session, stored.newest_epoch
        head = await self._profiles.head(session.profile)
        since = []
        if newest > head.default_epoch:
            since = await self._database.read(
                lambda tx: epoch_rows.between(tx, session.profile, session.id, head.default_epoch, newest)
            )
        conversation = stored.but(head=head, setup=_setup(stored, wish))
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

    async def _cross(
        self,
        lease: Lease,
        stored: Conversation,
        conversation: Conversation,
        wish: Wish,
        *,
        lost: bool = False,
        quiet: bool = False,
        between_turns: bool = False,
    ) -> Crossing:
        """`lost`: the stored prompt is unusable. `quiet`: a tool round is open, so only a wish can break.

        `between_turns`: no request follows, so epochs wait for the turn that does.
        """
        old, setup = stored.setup, _setup(stored, wish)
        conversation = conversation if setup is old else conversation.but(setup=setup)
        compacted = conversation.state.compactions > stored.state.compactions
        switched = setup.model != old.model and not _runs_on(stored, setup.model)
        reworded = lost or setup.instructions != old.instructions
        declared = [
            Declared(cause)
            for cause, applies in (
                (Cause.MODEL_SWITCH, switched or lost),
                (Cause.SYSTEM_PROMPT_REBUILD, reworded),
                (Cause.SETTINGS_CHANGE, setup.choices != old.choices or lost),
            )
            if applies
        ]
        cold, moving = (False, False) if quiet or lost else await self._cache_outlook(stored)

        tools = pinned = () if stored.prefix is None else stored.prefix.pin.tools
        eager = (
            wish.tools_now or lost or (conversation.live.config.tool_updates == "between_turns" and not quiet)
        )
        if eager:
            tools = await current_tools(self._toolsets, conversation, DISCOVERY_SECONDS if lost else 0)

        free = cold or moving or bool(declared or conversation.state.declared) or tools != pinned
        pending = None if between_turns or (quiet and not declared) else await self.pending(conversation)
        if refresh := epochs.timing(pending, self._clock(), free=free):
            assert pending is not None
            conversation = await self._on_version(conversation, pending.version, pending.epoch)
            conversation = self._without_stale_model(conversation, wish)
            causes = (Cause.MODEL_SWITCH, Cause.SYSTEM_PROMPT_REBUILD, Cause.SETTINGS_CHANGE)
            declared += [Declared(cause, refresh) for cause in causes]
            pending = None
        elif (
            pending is None
            and not (between_turns or quiet)
            and conversation.newest_epoch > conversation.state.seen
        ):
            conversation = conversation.with_state(seen=conversation.newest_epoch)

        if (cold or compacted) and not eager:
            tools = await current_tools(self._toolsets, conversation, 0)
        if tools != pinned or lost:
            declared.append(Declared(Cause.TOOLSET_CHANGE, Timing.FORCED if eager else Timing.WAITED))

        if rebuild := bool(refresh or compacted or switched or reworded):
            conversation = await self._prefixes.rebuild(conversation, tools, refreshed=bool(refresh))
            conversation = conversation.with_state(rebuilt=True)
        elif declared:
            conversation = self._prefixes.repin(conversation, tools)
        if conversation.prefix is not stored.prefix:
            conversation = conversation.declaring(*declared)
        if conversation is not stored:
            conversation = await self._conversations.save(lease, stored, conversation)
        if rebuild:
            self._metrics.rebuilds.inc()
        return Crossing(conversation, pending)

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

    async def _on_version(self, conversation: Conversation, version_id: str, stamp: int) -> Conversation:
        own = await self._profiles.version(conversation.session.profile, version_id)
        live = await self._conversations.live_version(own, stamp, conversation.head)
        changed = conversation.with_state(version=version_id, stamp=stamp, seen=conversation.newest_epoch)
        return changed.but(own=own, live=live)

    def _without_stale_model(self, conversation: Conversation, wish: Wish) -> Conversation:
        """A client's earlier choice of model lapses with its provider, or when the profile withdraws it."""
        model, config = conversation.setup.model, conversation.own.config
        kind = self._targets.provider(config).kind
        if (
            model is None
            or wish.model
            or (kind is conversation.state.kind and self._targets.offers(config, kind, model))
        ):
            return conversation
        return conversation.but(setup=conversation.setup.but(model=None))


def _runs_on(conversation: Conversation, model: str | None) -> bool:
    prefix = conversation.prefix
    return (
        prefix is not None
        and model is not None
        and same_model(prefix.settings.kind, model, prefix.settings.model)
    )


def _setup(conversation: Conversation, wish: Wish) -> Setup:
    """The setup with the wish in it: the same object, if the wish changes nothing."""
    old = conversation.setup
    model = conversation.pinned.settings.model if _runs_on(conversation, wish.model) else wish.model
    tools = wish.tools and tuple(sorted(wish.tools, key=lambda tool: tool.name))
    wished = {
        "model": model,
        "tools": tools,
        "toolsets": wish.toolsets,
        "instructions": wish.instructions,
        "choices": wish.choices,
    }
    changes = {
        name: value for name, value in wished.items() if value is not None and value != getattr(old, name)
    }
    return old.but(**changes) if changes else old
