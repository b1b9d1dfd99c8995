"""Keeps a tool call and its result under one id, in a spelling that the conversation's model takes.

Chat servers take almost any id, and some models depend on seeing their own again. Claude and GPT refuse
many, also behind a Chat gateway, so they get a portable id in place of any that they did not write.
"""

from collections.abc import Container, Sequence

from app.providers import vendor_of
from app.providers.wires.repair import portable_id
from app.services.conversation.conversations import Conversation
from app.values.messages import Entry, Message, Role, ToolCall, ToolResult


def paired(conversation: Conversation, messages: Sequence[Message]) -> Sequence[Message]:
    """Return the messages to append, with each result's id spelled as its call's is."""
    if not any(map(_has_unusual_id, messages)):
        return messages
    reply = next((entry for entry in reversed(conversation.log) if entry.role is Role.ASSISTANT), None)
    callers = [conversation.wire.decode(reply)] if reply else []
    if not _is_strict(conversation):
        callers += messages
    kept = {call.id for message in callers for call in message.calls}
    return [_respelled(message, kept) for message in messages]


def for_new_model(conversation: Conversation) -> Conversation:
    """Respell the ids, written by other models, that the conversation's new model would refuse."""
    wire = conversation.wire
    if wire.name != "chat" or not _is_strict(conversation):
        return conversation

    def fit(entry: Entry) -> Entry:
        message = wire.decode(entry)
        return wire.encode(_respelled(message.portable())) if _has_unusual_id(message) else entry

    return conversation.with_log([fit(entry) for entry in conversation.log])


def _is_strict(conversation: Conversation) -> bool:
    return vendor_of(conversation.pinned.settings.known_as) in ("anthropic", "openai")


def _has_unusual_id(message: Message) -> bool:
    return any(isinstance(b, ToolCall | ToolResult) and portable_id(b.id) != b.id for b in message.blocks)


def _respelled(message: Message, kept: Container[str] = ()) -> Message:
    blocks = (
        block.replace(id=portable_id(block.id))
        if isinstance(block, ToolCall | ToolResult) and block.id not in kept
        else block
        for block in message.blocks
    )
    return message.replace(blocks=tuple(blocks))
