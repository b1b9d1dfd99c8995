"""What a chat client asks: a whole conversation, and a reply to it."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from app.services.chat.digests import ChainMemo, past_of
from app.services.turns.request import Idempotency
from app.values.base import Value
from app.values.calls import Sampling
from app.values.messages import Message, Role, Text, Tool
from app.values.prefix import Choices


class ChatRequest(Value):
    profile: str
    instructions: str
    messages: tuple[Message, ...]
    """At least one."""
    user: str | None = None
    named: str | None = None
    """A session's id, or the client's own name for the chat."""
    tools: tuple[Tool, ...] = ()
    choices: Choices = Choices()
    sampling: Sampling = Sampling()
    stream: bool = False
    idempotency: Idempotency | None = None
    fields: dict[str, Any] = {}
    """The body's other fields."""
    by_id: bool = False
    """Whether `named` has turned out to be a session's id."""
    memo: ChainMemo | None = None
    """Shared by the requests that begin alike."""

    @property
    def name(self) -> str | None:
        return None if self.by_id else self.named

    @property
    def is_anonymous(self) -> bool:
        """Whether nothing but its words says whose chat it is."""
        return self.user is None and self.named is None

    @property
    def past(self) -> int:
        return past_of(self.messages)


def with_asides_last(messages: Sequence[Message]) -> tuple[Message, ...]:
    """The system messages between two replies become one, after the others, where models take it."""
    if Role.SYSTEM not in map(attrgetter("role"), messages):
        return tuple(messages)
    placed: list[Message] = []
    for _, grouped in groupby(messages, lambda message: message.role is Role.ASSISTANT):
        run = list(grouped)
        placed += (others := [message for message in run if message.role is not Role.SYSTEM])
        if asides := [message.text for message in run if message.role is Role.SYSTEM]:
            placed.append(Message.of(Role.SYSTEM if others else Role.USER, "\n\n".join(asides)))
    return tuple(placed)


def aside_before(messages: Sequence[Message], count: int) -> Message | None:
    """The system message, if any, for the reply with which the first `count` messages end."""
    return messages[count - 2] if count > 1 and messages[count - 2].role is Role.SYSTEM else None


def as_opening(message: Message) -> Message:
    """A trimmed history can open on results whose calls are gone, which providers refuse."""
    if message.role is not Role.TOOL:
        return message
    label = Text("The result of an earlier tool call:")
    return Message(Role.USER, tuple(part for result in message.results for part in (label, *result.parts)))
