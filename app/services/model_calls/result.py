"""The result of a stored session's model call: the reply, its ledger row and what joins the log."""

from app.services.model_calls.settle import Settled
from app.values.base import Value
from app.values.calls import Reply
from app.values.messages import Entry


class CallResult(Value):
    reply: Reply
    settled: Settled
    sent: tuple[Entry, ...]
    """What the request added to the log."""
    hidden: tuple[Entry, ...] = ()
    """The request's trailing system message, if the log has to keep it."""
