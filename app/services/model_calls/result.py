"""What one model call came to, before anything of it is stored."""

from app.services.model_calls.parity import Comparison
from app.services.model_calls.targets import Target
from app.services.runtime.traces import UNTRACED, CallSpan
from app.values.base import Value
from app.values.calls import Reply, Request
from app.values.messages import Entry
from app.values.turns import LedgerEntry


class CallResult(Value):
    reply: Reply
    ledger_entry: LedgerEntry
    sent: tuple[Entry, ...]
    """What the request added to the log."""
    request: Request
    comparison: Comparison
    target: Target
    endpoint: str
    hidden: tuple[Entry, ...] = ()
    """The request's aside, if the log has to keep it."""
    span: CallSpan = UNTRACED
