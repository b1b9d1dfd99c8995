"""The events that a running turn sends to its readers. `name` is the event's name in a stream."""

from typing import ClassVar

from app.values.base import Value
from app.values.messages import ToolCall, ToolResult
from app.values.sessions import Notice
from app.values.turns import Turn


class TurnStarted(Value):
    name: ClassVar[str] = "turn.started"
    turn: Turn


class TextDelta(Value):
    name: ClassVar[str] = "text.delta"
    text: str


class ReasoningDelta(Value):
    name: ClassVar[str] = "reasoning.delta"
    text: str


class ToolDelta(Value):
    name: ClassVar[str] = "tool.delta"
    index: int
    """The position of the tool call in the reply, from zero."""
    arguments: str
    id: str = ""
    tool: str = ""
    """The tool's name. It and `id` are set only on a call's first piece, when that streams to /v1."""


class ToolCalled(Value):
    name: ClassVar[str] = "tool.call"
    call: ToolCall


class ToolAnswered(Value):
    name: ClassVar[str] = "tool.result"
    result: ToolResult


class NoticeGiven(Value):
    name: ClassVar[str] = "notice"
    notice: Notice


class TurnFinished(Value):
    name: ClassVar[str] = "turn.finished"
    turn: Turn


Event = (
    TurnStarted
    | TextDelta
    | ReasoningDelta
    | ToolDelta
    | ToolCalled
    | ToolAnswered
    | NoticeGiven
    | TurnFinished
)
