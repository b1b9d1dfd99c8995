"""A chat that a page has named."""

from app.values.base import Value
from app.values.messages import ToolResult
from app.values.turns import Decision, Status, TurnError


class ChatName(Value):
    """A chat's id with its owner. Two users, or two profiles, may each have a chat with the same id."""

    tenant: str
    profile: str
    user: str | None
    id: str


class EarlyAnswers(Value):
    """The results and decisions that a page has sent for a round which still lacks others.

    They are kept only to be shown after a reload. The page sends them again with the rest.
    """

    turn_id: str | None
    """The turn that made the calls."""
    results: tuple[ToolResult, ...]
    decisions: tuple[Decision, ...]


class ChatEntry(Value):
    """The session that holds a chat, and what is kept there for pages that reload."""

    session_id: str
    resumes_due: int
    early_answers: EarlyAnswers | None


class Ending(Value):
    """How a turn went, as far as a page shows that."""

    status: Status
    error: TurnError | None = None
    score: float | None = None
