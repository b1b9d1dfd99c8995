"""Changes of tools and effort that are appended to the log, on models that take them, and so break nothing.

The log itself says what the model has been told. Whatever it lacks is sent with the next turn, so a
rewind, a fork or a client's edit needs no bookkeeping. Pure functions.
"""

import msgspec

from app.providers import wire_for
from app.providers.wires.reader import Json
from app.providers.wires.updates import Updates
from app.services.conversation.conversations import Conversation
from app.values.messages import Entry
from app.values.parity import Cause, Declared, Timing
from app.values.prefix import Appended, Choices, Update
from app.values.profile import ProfileConfig

_EFFORTS = (None, "low", "medium", "high", "xhigh", "max")
"""What an update can ask for. None is the profile's usual effort."""


def wanted(config: ProfileConfig, choices: Choices) -> tuple[Appended, ...]:
    """Return the kinds of update that may be appended under this profile and these choices.

    Tools are not appended under a choice of one tool: no vendor says that it may name an appended one.
    """
    kinds: dict[Appended, bool] = {
        "effort": config.effort_updates == "append" and choices.reasoning_effort in _EFFORTS,
        "tools": config.tool_updates == "append" and not isinstance(choices.tool_choice, dict),
    }
    return tuple(kind for kind in kinds if kinds[kind])


def in_prefix(conversation: Conversation, choices: Choices) -> Choices:
    """Return the choices that belong in the prefix, which leaves out an effort that an update carries."""
    appends = conversation.prefix is not None and "effort" in conversation.prefix.settings.appends
    return (
        choices.replace(reasoning_effort=None)
        if appends and choices.reasoning_effort in _EFFORTS
        else choices
    )


def added_to(conversation: Conversation, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
    """Return a turn's new entries, with the update that brings the model up to date if one is due."""
    if not (conversation.pinned.settings.appends and entries and (written := conversation.wire.updates)):
        return entries
    if (update := _due(conversation, written)) == Update():
        return entries
    at = written.place(entries)
    return *entries[:at], written.entry(update), *entries[at:]


def relied_on(conversation: Conversation) -> set[Appended]:
    """Return the kinds of update that the conversation cannot be sent without."""
    told = _told(conversation).values()
    amended = conversation.prefix is not None and conversation.prefix.pin.listed is not None
    kinds: set[Appended] = {"effort"} if any(update.effort for update in told) else set()
    return kinds | {"tools"} if amended or any(update.added or update.removed for update in told) else kinds


def left_out(conversation: Conversation, timing: Timing) -> Conversation:
    """Remove the updates from the log, for a prefix that lists the tools anew at a break of this `timing`."""
    if told := _told(conversation):
        entries = [entry for at, entry in enumerate(conversation.log) if at not in told]
        conversation = conversation.rewritten(entries).declaring(Declared(Cause.HISTORY_EDIT, Timing.IMPLIED))
    return conversation.declaring(Declared(Cause.TOOLSET_CHANGE, timing))


def _told(conversation: Conversation) -> dict[int, Update]:
    """Return the log's updates, by position."""
    kind = conversation.state.kind
    if kind is None or (written := wire_for(kind).updates) is None:
        return {}
    return {at: update for at, entry in enumerate(conversation.log) if (update := written.read(entry))}


def _due(conversation: Conversation, written: Updates) -> Update:
    pin, settings = conversation.pinned.pin, conversation.pinned.settings
    usual = written.usual_effort(msgspec.json.decode(settings.fields))
    effort, known = usual, _by_name(pin.rendered)
    for update in _told(conversation).values():
        effort = update.effort or effort
        known = {name: tool for name, tool in known.items() if name not in update.removed}
        known |= {tool["name"]: tool for tool in update.added}

    tools = _by_name((pin if pin.listed is None else conversation.wire.pin(pin.tools, settings)).rendered)
    asked = conversation.setup.choices.reasoning_effort if "effort" in settings.appends else None
    return Update(
        added=tuple(tool for name, tool in tools.items() if known.get(name) != tool),
        removed=tuple(name for name in known if name not in tools),
        effort=None if (asked or usual) == effort else asked or usual,
    )


def _by_name(rendered: str) -> dict[str, Json]:
    return {tool["name"]: tool for tool in msgspec.json.decode(rendered or "[]", type=list[Json])}
