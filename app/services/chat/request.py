"""What a chat client asks: a whole conversation, and a reply to it."""

from typing import Any

from app.services.chat.digests import Chain, Scope
from app.services.chat.history import past_of
from app.services.turns.request import Idempotency
from app.values.base import Value
from app.values.calls import Sampling
from app.values.messages import Message, Tool
from app.values.prefix import Choices


class ChainMemo:
    """Keeps the chain up to a request's last reply, from which the next request's is likely to go on."""

    def __init__(self) -> None:
        self._known: Chain | None = None

    def chain(self, scope: Scope, messages: tuple[Message, ...]) -> Chain:
        known, past = self._known, past_of(messages)
        if known is None or known.scope != scope or messages[: len(known.messages)] != known.messages:
            known = Chain(scope)
        self._known = known.extended(messages[len(known.messages) : past])
        return self._known.extended(messages[past:])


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
    """Starts with the chain of an earlier request that began alike."""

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
