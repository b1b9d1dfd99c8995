"""The points at which features plug into a turn. Each list runs in the order of registration."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from app.services.conversation.conversations import Conversation
from app.services.prompt import Section
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.sessions import Session
from app.values.turns import Turn


@dataclass(frozen=True)
class Hooks:
    sections: list[Callable[[Conversation], Awaitable[list[Section]]]] = field(default_factory=list)
    """Returns parts of the session block. It is called only when a prompt is built or rebuilt."""
    shows_erased: list[Callable[[Conversation], Awaitable[bool]]] = field(default_factory=list)
    """Returns whether the prompt shows something that has been erased. It is called after an erasure."""
    context: list[Callable[[Conversation, str], Awaitable[dict[str, object]]]] = field(default_factory=list)
    """Returns facts for a turn's context block, given the user's text."""
    session_started: list[Callable[[Session], Awaitable[None]]] = field(default_factory=list)
    session_ended: list[Callable[[Session], Awaitable[None]]] = field(default_factory=list)
    session_closed: list[Callable[[str], None]] = field(default_factory=list)
    """Gets the id of any session that has been ended or erased, to drop what memory holds of it."""
    turn_finishing: list[Callable[[Tx, Conversation, Turn], None]] = field(default_factory=list)
    """Runs inside the last commit of a turn that is completed, requires action or was stopped."""
    turn_ended: list[Callable[[SessionSnapshot, Turn], None]] = field(default_factory=list)
    """Gets a turn, failed or not, once its ending is stored, with the session as the turn found it."""
