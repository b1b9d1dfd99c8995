"""The events that a running turn sends to its readers. `name` is the event's name in a stream.

A `message_id` is the id that the transcript gives the event's message, once that is stored.
"""

from typing import ClassVar

from app.values.base import Value
from app.values.messages import ToolResult
from app.values.sessions import Approval, Notice, RunBy, TranscriptCall
from app.values.turns import Turn


class TurnStarted(Value):
    name: ClassVar[str] = "turn.started"
    turn: Turn


class StepStarted(Value):
    """The model is asked for a reply. Retries, repairs and a fallback all belong to the one step."""

    name: ClassVar[str] = "step.started"
    message_id: str
    input_message_id: str | None
    """The id of the turn's input, which is stored with the first reply. It is None in later steps."""


class TextDelta(Value):
    name: ClassVar[str] = "text.delta"
    text: str
    message_id: str
    separator: str = ""
    """What stands before this piece in the turn's text and is no part of the reply: a blank line, if any."""


class ReasoningDelta(Value):
    name: ClassVar[str] = "reasoning.delta"
    text: str
    message_id: str


class ToolDelta(Value):
    """A piece of a call's arguments. The first is empty, and `ToolCalled` or `ToolDropped` ends them."""

    name: ClassVar[str] = "tool.delta"
    index: int
    """The position of the tool call in the reply, from zero."""
    arguments: str
    id: str
    tool: str
    run_by: RunBy
    message_id: str


class ToolCalled(Value):
    name: ClassVar[str] = "tool.call"
    call: TranscriptCall
    message_id: str


class ToolDropped(Value):
    """The model began a call that nobody may run. A malformed one is stored, and gets an error as result."""

    name: ClassVar[str] = "tool.dropped"
    id: str
    tool: str
    message_id: str


class ToolAnswered(Value):
    name: ClassVar[str] = "tool.result"
    result: ToolResult
    message_id: str
    """The id of the result's own message."""
    approval: Approval | None = None

    @property
    def denied(self) -> bool:
        return self.approval is not None and not self.approval.approved


class NoticeGiven(Value):
    name: ClassVar[str] = "notice"
    notice: Notice


class TurnFinished(Value):
    name: ClassVar[str] = "turn.finished"
    turn: Turn


Event = (
    TurnStarted
    | StepStarted
    | TextDelta
    | ReasoningDelta
    | ToolDelta
    | ToolCalled
    | ToolDropped
    | ToolAnswered
    | NoticeGiven
    | TurnFinished
)
