"""What a client asks of one turn."""

from collections.abc import Callable
from typing import Literal

from app.services.conversation.conversations import Conversation
from app.services.prefix.setup_changes import SetupChange
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import Sampling
from app.values.messages import Message
from app.values.turns import Turn, TurnInput

OnBusy = Literal["queue", "reject", "interrupt"]


class Idempotency(Value):
    key: str
    digest: str
    """Of the request, so that the same key with another request is refused."""


class TurnRequest(Value):
    input: TurnInput
    setup_change: SetupChange = SetupChange()
    stream: bool = False
    on_busy: OnBusy = "queue"
    idempotency: Idempotency | None = None
    sampling: Sampling = Sampling()
    notes: tuple[str, ...] = ()
    """Text for the context block."""
    earlier: tuple[Message, ...] = ()
    """Messages that join the log with this turn, after any tool results and before its input."""
    guard: Callable[[Conversation], None] | None = None
    """Runs under the lease, before anything changes. If it raises a Problem, the turn leaves no trace."""
    finishing: Callable[[Tx, Conversation, Turn], None] | None = None
    """Runs inside the last commit, like `Hooks.turn_finishing`."""
