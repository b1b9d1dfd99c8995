"""A chat that a page has named."""

from app.values.base import Value
from app.values.turns import Status, TurnError


class ChatName(Value):
    """A chat's id with its owner. Two users, or two profiles, may each have a chat with the same id."""

    tenant: str
    profile: str
    user: str | None
    id: str


class Ending(Value):
    """How a turn went, as far as a page shows that."""

    status: Status
    error: TurnError | None = None
    score: float | None = None
