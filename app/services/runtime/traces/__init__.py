"""The interface for tracing turns, model calls and tools. It does nothing, and `spans.py` records spans."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from app.values.calls import Purpose
from app.values.profile import Kind
from app.values.turns import LedgerEntry, Turn

_NOTHING = nullcontext()


class CallSpan:
    """A model call. Its span ends with the reply, and is sent once the ledger has given it a verdict."""

    def answered(self) -> None: ...

    def failed(self, code: str) -> None: ...

    def booked(self, call: LedgerEntry) -> None: ...


UNTRACED = CallSpan()


class Traces:
    def turn(self, profile: str, outcome: Callable[[], Turn]) -> AbstractContextManager[object]:
        """Return the span of a turn. `outcome` is called for the turn when the block ends."""
        return _NOTHING

    def model_call(self, kind: Kind, model: str, address: str, purpose: Purpose) -> CallSpan:
        return UNTRACED

    def tool(self, name: str) -> AbstractContextManager[object]:
        return _NOTHING

    def tool_failed(self) -> None:
        """Mark the span of the running tool as failed. It is called inside the block of `tool`."""
