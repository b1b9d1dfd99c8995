"""Pure functions on a chat client's messages: where the history ends, and where system messages go."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from app.values.messages import Message, Role, Text


def history_length(messages: Sequence[Message]) -> int:
    """Return how many messages there are up to and including the last reply."""
    count = len(messages)
    while count and messages[count - 1].role is not Role.ASSISTANT:
        count -= 1
    return count


def inline_system_before(messages: Sequence[Message], count: int) -> Message | None:
    """Return the inline system message, if any, just before the reply that ends `messages[:count]`."""
    return messages[count - 2] if count > 1 and messages[count - 2].role is Role.SYSTEM else None


def with_inline_system_last(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Join the system messages between two replies, and put them last there, where models accept one."""
    if Role.SYSTEM not in map(attrgetter("role"), messages):
        return tuple(messages)
    placed: list[Message] = []
    for _, grouped in groupby(messages, lambda message: message.role is Role.ASSISTANT):
        run = list(grouped)
        others = [message for message in run if message.role is not Role.SYSTEM]
        placed += others
        if texts := [message.text for message in run if message.role is Role.SYSTEM]:
            joined = Message.of(Role.SYSTEM, "\n\n".join(texts))
            placed.append(joined if others else joined.replace(role=Role.USER, from_system=True))
    return tuple(placed)


def with_empty_replies(messages: Sequence[Message], positions: set[int]) -> list[Message]:
    """Return the messages with an empty reply at or after each of these positions, from 1, and no other."""
    kept = []
    for position, message in enumerate(messages, 1):
        if message.blocks:
            kept.append(message)
        if position in positions:
            kept.append(Message(Role.ASSISTANT))
    return kept


def results_as_user_message(message: Message) -> Message:
    """Turn tool results whose calls were trimmed away, which providers refuse, into a user message."""
    if message.role is not Role.TOOL:
        return message
    label = Text("The result of an earlier tool call:")
    return Message(Role.USER, tuple(part for result in message.results for part in (label, *result.parts)))
