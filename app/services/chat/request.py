"""A chat client's request: a whole conversation, for which it wants the next reply."""

from typing import Any

from app.services.chat.digests import ChainCache
from app.services.chat.history import history_length
from app.services.turns.request import Idempotency
from app.values.base import Value
from app.values.calls import Sampling
from app.values.messages import Message, Tool
from app.values.prefix import Choices


class ChatRequest(Value):
    """A stored idempotency digest covers the fields up to `sampling`, so they keep their names."""

    profile: str
    instructions: str
    messages: tuple[Message, ...]
    """The messages after the leading system prompt. There is at least one."""
    user: str | None = None
    named: str | None = None
    """The value of `X-Session-Id`: a session's id, or the client's own name for the chat."""
    tools: tuple[Tool, ...] = ()
    choices: Choices = Choices()
    sampling: Sampling = Sampling()
    stream: bool = False
    idempotency: Idempotency | None = None
    fields: dict[str, Any] = {}
    """The body's other fields, which `fields.py` passes on or drops."""
    file_count: int = 0
    """How many images and documents the messages hold."""
    by_id: bool = False
    """Whether `named` has turned out to be a session's id."""
    chain_cache: ChainCache | None = None
    """Holds the digests of an earlier request that began with the same messages."""

    @property
    def chat_name(self) -> str | None:
        return None if self.by_id else self.named

    @property
    def is_anonymous(self) -> bool:
        """Whether the request gives neither a user nor `X-Session-Id`."""
        return self.user is None and self.named is None

    @property
    def history_length(self) -> int:
        return history_length(self.messages)

    @property
    def has_history(self) -> bool:
        return self.history_length > 0

    @property
    def history(self) -> tuple[Message, ...]:
        """The messages up to and including the last reply."""
        return self.messages[: self.history_length]

    @property
    def new_messages(self) -> tuple[Message, ...]:
        return self.messages[self.history_length :]
