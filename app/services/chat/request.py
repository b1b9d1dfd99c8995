"""What a chat client asks: a whole conversation, and a reply to it."""

from app.services.turns.request import Idempotency
from app.values.base import Value
from app.values.calls import Sampling
from app.values.messages import Message, Role, Tool
from app.values.prefix import Choices

_SESSION_ID_START = "ses_"


class ChatRequest(Value):
    profile: str
    instructions: str
    messages: tuple[Message, ...]
    """At least one, and the last is not the assistant's."""
    user: str | None = None
    named: str | None = None
    """A session's id, or the client's own name for the chat."""
    tools: tuple[Tool, ...] = ()
    choices: Choices = Choices()
    sampling: Sampling = Sampling()
    stream: bool = False
    idempotency: Idempotency | None = None
    notes: tuple[str, ...] = ()
    """What the provider has no parameter for."""

    @property
    def session_id(self) -> str | None:
        return self.named if self.named and self.named.startswith(_SESSION_ID_START) else None

    @property
    def name(self) -> str | None:
        return None if self.session_id else self.named

    @property
    def past(self) -> int:
        """How many messages there are up to the end of the last reply."""
        count = len(self.messages)
        while count and self.messages[count - 1].role is not Role.ASSISTANT:
            count -= 1
        return count
