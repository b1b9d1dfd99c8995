"""The events of a turn's stream, as the OpenAPI document describes them."""

from pydantic import BaseModel, Field

from app.schemas.tools import ToolCallOut
from app.schemas.turns import NoticeOut, TurnOut
from app.values import events


class TextDeltaOut(BaseModel):
    text: str


class ToolDeltaOut(BaseModel):
    index: int = Field(description="Counts the reply's tool calls from zero.")
    arguments: str


class ToolResultOut(BaseModel):
    id: str
    content: str
    is_error: bool


PAYLOADS: dict[str, type[BaseModel]] = {
    events.TurnStarted.name: TurnOut,
    events.TextDelta.name: TextDeltaOut,
    events.ReasoningDelta.name: TextDeltaOut,
    events.ToolDelta.name: ToolDeltaOut,
    events.ToolCalled.name: ToolCallOut,
    events.ToolAnswered.name: ToolResultOut,
    events.NoticeGiven.name: NoticeOut,
    events.TurnFinished.name: TurnOut,
}
"""What each event's `data` holds."""
