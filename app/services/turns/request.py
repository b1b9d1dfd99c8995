"""What a client asks of one turn."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from app.services.conversation.conversations import Conversation
from app.services.prefix.setup_changes import SetupChange
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import Sampling
from app.values.messages import Message
from app.values.sessions import TranscriptMessage
from app.values.turns import Turn, TurnInput

OnBusy = Literal["queue", "reject", "interrupt"]


class Idempotency(Value):
    key: str
    digest: str
    """Of the request, so that the same key with another request is refused."""


class Rewrite(Value):
    """The history that a regenerated or edited turn follows. It is stored with the turn's first reply."""

    conversation: Conversation
    last_kept: int | None = None
    """The transcript's messages after this number are hidden."""
    lines: tuple[TranscriptMessage, ...] = ()
    """What the transcript shows in their place."""
    input: TurnInput | None = None
    """With `earlier`, what the turn sends, where that comes from stored turns and not from the request."""
    earlier: tuple[Message, ...] = ()
    replaced: tuple[str, ...] = ()
    """The turns whose place the new one takes."""


class TurnRequest(Value):
    input: TurnInput
    setup_change: SetupChange = SetupChange()
    stream: bool = False
    on_busy: OnBusy = "queue"
    idempotency: Idempotency | None = None
    sampling: Sampling = Sampling()
    options: tuple[str, ...] = ()
    """The names of the options that a native turn set. Each is carried or refused."""
    metadata: dict[str, Any] = {}
    native: bool = False
    """From the native API: errors can name its fields, and its client can be asked to approve a call."""
    notes: tuple[str, ...] = ()
    """Text for the context block."""
    earlier: tuple[Message, ...] = ()
    """Messages that join the log with this turn, after any tool results and before its input."""
    speaker: str = ""
    """The name of whoever wrote the input."""
    trailing_system: str = ""
    """A system message for this turn alone."""
    resent: bool = False
    """Its client keeps the history, and sends again what got no reply."""
    calls_as_written: bool = False
    """The client gets its tool calls as a provider would give them: in pieces, and even if they are wrong."""
    rewrite: Callable[[Conversation], Awaitable[Rewrite]] | None = None
    """Runs under the lease, after `guard`, and may raise a Problem likewise."""
    guard: Callable[[Conversation], None] | None = None
    """Runs under the lease, before anything changes. If it raises a Problem, the turn leaves no trace."""
    finishing: Callable[[Tx, Conversation, Turn], None] | None = None
    """Runs inside the last commit, like `Hooks.turn_finishing`."""
