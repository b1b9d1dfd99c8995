"""The shape of a client's history: where its past ends, and where its system messages stand."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from app.values.messages import Message, Role, Text


def past_of(messages: Sequence[Message]) -> int:
    """How many messages there are up to the end of the last reply."""
    count = len(messages)
    while count and messages[count - 1].role is not Role.ASSISTANT:
        count -= 1
    return count


def aside_before(messages: Sequence[Message], count: int) -> Message | None:
    """The system message, if any, for the reply with which the first `count` messages end."""
    return messages[count - 2] if count > 1 and messages[count - 2].role is Role.SYSTEM else None


def with_asides_last(messages: Sequence[Message]) -> tuple[Message, ...]:
    """The system messages between two replies become one, after the others, where models take it."""
    if Role.SYSTEM not in map(attrgetter("role"), messages):
        return tuple(messages)
    placed: list[Message] = []
    for _, grouped in groupby(messages, lambda message: message.role is Role.ASSISTANT):
        run = list(grouped)
        placed += (others := [message for message in run if message.role is not Role.SYSTEM])
        if asides := [message.text for message in run if message.role is Role.SYSTEM]:
            aside = Message.of(Role.SYSTEM, "\n\n".join(asides))
            placed.append(aside if others else aside.replace(role=Role.USER, from_system=True))
    return tuple(placed)


def as_opening(message: Message) -> Message:
    """A trimmed history can open on results whose calls are gone, which providers refuse."""
    if message.role is not Role.TOOL:
        return message
    label = Text("The result of an earlier tool call:")
    return Message(Role.USER, tuple(part for result in message.results for part in (label, *result.parts)))
