"""Rewrites of a log that a new prefix makes necessary. Each starts a new generation."""

from app.providers import Traits, wire_for
from app.providers.wires.chat.signatures import checks_signatures
from app.services.conversation import inline_system
from app.services.conversation.conversations import Conversation
from app.values.messages import Entry, Role
from app.values.parity import Cause, Declared, Timing
from app.values.prefix import RequestSettings


def without_reasoning(conversation: Conversation) -> Conversation:
    wire = conversation.wire
    return conversation.with_log([wire.without_reasoning(entry) for entry in conversation.log])


def unbound(conversation: Conversation) -> Conversation:
    """Drop the reasoning that an earlier change has made invalid, as a part of that change's break."""
    stripped = without_reasoning(conversation)
    if stripped is conversation:
        return conversation
    return stripped.declaring(Declared(Cause.HISTORY_EDIT, Timing.IMPLIED))


def fitted(conversation: Conversation, traits: Traits) -> Conversation:
    """Make the log acceptable to the model of the conversation's new prefix."""
    kind, written_for = conversation.pinned.settings.kind, conversation.state.kind
    old, new = wire_for(written_for or kind), conversation.wire

    def fit(entry: Entry) -> Entry:
        if entry.role is Role.SYSTEM and not traits.system_messages:
            return new.encode(inline_system.fitting(old.decode(entry), system_messages=False))
        if written_for not in (None, kind):
            return new.encode(old.decode(entry).portable())
        return entry

    hides = traits.binds_reasoning and traits.system_messages and written_for in (None, kind)
    entries = [fit(entry) for entry in conversation.log if hides or not old.lasts_one_turn(entry)]
    return conversation.with_log(entries).with_state(kind=kind)


def signed(conversation: Conversation, before: RequestSettings | None) -> Conversation:
    """Give tool calls the signatures that a new model needs, or drop those of the model `before`."""
    wire, now = conversation.wire, conversation.pinned.settings
    if not any(checks_signatures(settings.known_as) for settings in (before, now) if settings):
        return conversation
    return conversation.with_log([wire.signed(entry) for entry in conversation.log])
