"""Decides what a boundary does to a prefix, so that all pending changes share one break. Pure functions."""

from enum import Enum, auto

from app.services.conversation.conversations import Conversation
from app.services.prefix import instructions
from app.services.profiles import epochs
from app.services.profiles.epochs import Pending
from app.values.base import Value
from app.values.parity import Cause, Declared, Timing
from app.values.sessions import State

OF_A_REBUILD = (Cause.MODEL_SWITCH, Cause.SYSTEM_PROMPT_REBUILD, Cause.SETTINGS_CHANGE)
"""What a rebuild may change. The verdict keeps those that the bytes bear out."""
_REPINS = (Cause.COMPRESSION, Cause.TOOLSET_CHANGE)
"""Until a reply has paid for one of these, the pinned tools can change again for nothing."""


class BoundaryKind(Enum):
    TURN = auto()
    """A turn's input, or a compaction."""
    TOOL_ROUND = auto()
    """The turn only answers tool calls, so only a change that the client asks for can break the prefix."""
    RELOAD = auto()
    """No request follows, so epochs wait for the turn that does."""


class ToolsStep(Enum):
    KEEP = auto()
    LIST = auto()
    """Take the tools that have waited for a free moment."""
    ADD_SKILL_VIEW = auto()
    """A refresh alone leaves the tools pinned, but its skills need the tool that loads them."""


class Situation(Value):
    """What is known on reaching a boundary."""

    conversation: Conversation
    """The conversation with the client's changes in its setup, and compacted if that was due."""
    kind: BoundaryKind
    forced: tuple[Cause, ...]
    """What cannot wait: the client's changes, or everything if the prompt was lost."""
    compacted: bool
    cold: bool
    moving: bool
    """The endpoint that had the cache is gone."""
    tools_listed: bool
    """The tools were wanted at once, and have been listed."""
    tools_differ: bool

    @property
    def takes_epochs(self) -> bool:
        return self.kind is BoundaryKind.TURN or (self.kind is BoundaryKind.TOOL_ROUND and bool(self.forced))

    @property
    def cache_is_lost(self) -> bool:
        """Whether the next request will miss, whatever else is decided."""
        state, baseline = self.conversation.state, self.conversation.state.baseline
        changed = baseline is None or (baseline.prefix, baseline.generation) != (
            state.prefix,
            state.generation,
        )
        return changed or self.cold or self.moving or self.tools_differ or bool(self.forced)


class Plan(Value):
    refresh: Pending | None
    """The epochs to apply now."""
    tools: ToolsStep
    rebuild: bool
    """Whether the system prompt is built anew."""
    declared: tuple[Declared, ...]
    toolset_change: Declared
    """The cause to declare as well, if the tools turn out to differ."""


def tools_are_unpaid(state: State) -> bool:
    """Return whether a free moment for the tools is still open. A warming does not end one, a reply does."""
    return any(d.cause in _REPINS for d in state.declared) or bool(state.warming and state.warming.tools_free)


def plan(situation: Situation, pending: Pending | None, now: float) -> Plan:
    forced, state = situation.forced, situation.conversation.state
    declared = [Declared(cause) for cause in forced]

    setup = situation.conversation.setup
    urgent = situation.takes_epochs and instructions.timing(setup, free=False) is not None
    timing = epochs.timing(pending, now, free=situation.cache_is_lost or urgent)
    update = instructions.timing(setup, free=situation.cache_is_lost) if situation.takes_epochs else None
    if update is not None:
        declared.append(Declared(Cause.SYSTEM_PROMPT_REBUILD, update))
    if timing is not None:
        declared += [Declared(cause, timing) for cause in OF_A_REBUILD]

    unpaid = situation.kind is not BoundaryKind.TOOL_ROUND and tools_are_unpaid(state)
    if (situation.cold or unpaid) and not situation.tools_listed:
        tools = ToolsStep.LIST
    else:
        tools = ToolsStep.KEEP if timing is None else ToolsStep.ADD_SKILL_VIEW

    rewords = Cause.MODEL_SWITCH in forced or Cause.SYSTEM_PROMPT_REBUILD in forced
    return Plan(
        refresh=None if timing is None else pending,
        tools=tools,
        rebuild=timing is not None or update is not None or situation.compacted or rewords,
        declared=tuple(declared),
        toolset_change=Declared(
            Cause.TOOLSET_CHANGE, Timing.FORCED if situation.tools_listed else Timing.WAITED
        ),
    )
