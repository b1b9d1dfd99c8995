"""What a client asks of one turn, and what kind of client asks."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Self

from app.services.conversation.conversations import Conversation
from app.services.prefix.setup_changes import SetupChange
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import Sampling
from app.values.messages import Message
from app.values.sessions import TranscriptMessage
from app.values.turns import Turn, TurnInput

OnBusy = Literal["queue", "reject", "interrupt"]


class ClientKind(Value):
    """What a kind of client can do. A turn asks for a capability, and never which API was called."""

    approves_calls: bool
    """It can ask a person to approve a server's tool call. Otherwise a call that needs approval fails."""
    has_native_fields: bool
    """Its request has the native API's fields, so an error can name the one that a provider refused."""
    resends_history: bool
    """It keeps the history itself, and so sends again whatever got no reply."""
    is_frontend: bool
    """It runs the profile's `[client_tools]` and shows titles. Any other has tools and titles of its own."""
    takes_raw_calls: bool
    """It gets its tool calls as a provider would give them: in pieces, and even if they are malformed."""


NATIVE = ClientKind(
    approves_calls=True,
    has_native_fields=True,
    resends_history=False,
    is_frontend=True,
    takes_raw_calls=False,
)
CHAT_COMPLETIONS = ClientKind(
    approves_calls=False,
    has_native_fields=False,
    resends_history=True,
    is_frontend=False,
    takes_raw_calls=True,
)


class Idempotency(Value):
    key: str
    digest: str
    """A digest of the request, so that the same key with another request is refused."""


class ExtraInput(Value):
    """What the model is sent with a turn's input. Unlike the input, it is not kept on the turn's record."""

    notes: tuple[str, ...] = ()
    """Text for the context block."""
    earlier: tuple[Message, ...] = ()
    """Messages that join the log with this turn, after any tool results and before its input."""
    speaker: str = ""
    """The name of whoever wrote the input."""
    trailing_system: str = ""
    """A system message that follows the input, for this turn alone."""


class Rewrite(Value):
    """The history that a regenerated or edited turn follows. It is stored with the turn's first reply."""

    conversation: Conversation
    last_kept: int | None = None
    """The transcript's messages after this number are hidden."""
    lines: tuple[TranscriptMessage, ...] = ()
    """The messages that the transcript shows in place of the hidden ones."""
    input: TurnInput | None = None
    """The input to send in place of the request's, where it comes from stored turns."""
    earlier: tuple[Message, ...] = ()
    """The messages to send before that input."""
    replaced: tuple[str, ...] = ()
    """The turns whose place the new one takes."""


class Callbacks(Value):
    """The submitter's own steps, which have to run while the turn holds the session's lease."""

    guard: Callable[[Conversation], None] | None = None
    """Runs before anything changes. If it raises a Problem, the turn leaves no trace."""
    rewrite: Callable[[Conversation], Awaitable[Rewrite]] | None = None
    """Returns the history that the turn follows. It runs after `guard`, and may raise a Problem likewise."""
    finishing: Callable[[Tx, Conversation, Turn], None] | None = None
    """Runs inside the turn's last commit, like `Hooks.turn_finishing`."""


class TurnRequest(Value):
    input: TurnInput
    setup_change: SetupChange = SetupChange()
    stream: bool = False
    on_busy: OnBusy = "queue"
    idempotency: Idempotency | None = None
    sampling: Sampling = Sampling()
    options: tuple[str, ...] = ()
    """The names of the options that must either reach the model or be refused."""
    metadata: dict[str, Any] = {}
    extra: ExtraInput = ExtraInput()
    client: ClientKind = NATIVE
    callbacks: Callbacks = Callbacks()

    def with_extra(self, **changes: Any) -> Self:
        return self.replace(extra=self.extra.replace(**changes))

    def with_notes_first(self, *notes: str) -> Self:
        return self.with_extra(notes=(*notes, *self.extra.notes))

    def with_callbacks(self, **changes: Any) -> Self:
        return self.replace(callbacks=self.callbacks.replace(**changes))
