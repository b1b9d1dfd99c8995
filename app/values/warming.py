"""Warming ahead: what a session remembers of it, and why it may do nothing."""

from enum import StrEnum, auto

from app.values.base import Value


class Reason(StrEnum):
    """Why a request to warm has called no model."""

    ALREADY_WARM = auto()
    AWAITS_TOOLS = auto()
    """Results or approvals are awaited, and they would not cross the boundary that a message does."""
    BUSY = auto()
    """A turn, or another warming, is under way."""
    BUYS_REPLY = auto()
    """A thinking budget has to be paid for in full, even by the cheapest request."""
    RUNS_TOOL = auto()
    TOO_SMALL = auto()
    TOO_SOON = auto()
    """No turn has followed the last warming."""
    UNKNOWN_CACHE = auto()
    """The provider bills for the prompt, and is not known to keep it."""


class Warming(Value):
    """The newest of a session's warmings since its last reply. It is stored before the model is called."""

    tries: int
    """How many there have been."""
    again_at: float
    epoch: int
    """The newest epoch at the time. A newer one that is due ends the wait until `again_at`."""
    first: bool = False
    """Whether a warming built the session's first prompt."""
    tools_free: bool = False
    """Whether a turn in its place would have taken new tools, as the next one therefore still does."""
    compacted: bool = False
    """Whether it has paid for a compaction, which the next turn therefore does not repeat."""
    key: int | None = None
    """The key of its call in the ledger, once the prompt has been read."""
