"""The events of a turn's stream, as the OpenAPI document describes them."""

from typing import Literal

from pydantic import BaseModel, Field

from app.schemas.messages import ApprovalOut, TranscriptCallOut
from app.schemas.turns import NoticeOut, TurnOut
from app.values import events


class StepOut(BaseModel):
    message_id: str = Field(description="The id that the reply has in the transcript, once it is stored.")
    input_message_id: str | None = Field(description="Likewise for the turn's input, in its first step.")


class ReasoningDeltaOut(BaseModel):
    text: str
    message_id: str


class TextDeltaOut(ReasoningDeltaOut):
    separator: str = Field(
        "", description="The start of `text` that only parts two replies, if there is one."
    )


class ToolDroppedOut(BaseModel):
    id: str
    name: str
    message_id: str


class ToolDeltaOut(ToolDroppedOut):
    index: int = Field(description="Counts the reply's tool calls from zero.")
    arguments: str
    run_by: Literal["client", "server"]


class ToolCalledOut(TranscriptCallOut):
    message_id: str


class ToolResultOut(BaseModel):
    id: str
    content: str
    is_error: bool
    denied: bool
    approval: ApprovalOut | None
    message_id: str = Field(description="The id of the result's own message.")


PAYLOADS: dict[str, type[BaseModel]] = {
    events.TurnStarted.name: TurnOut,
    events.StepStarted.name: StepOut,
    events.TextDelta.name: TextDeltaOut,
    events.ReasoningDelta.name: ReasoningDeltaOut,
    events.ToolDelta.name: ToolDeltaOut,
    events.ToolCalled.name: ToolCalledOut,
    events.ToolDropped.name: ToolDroppedOut,
    events.ToolAnswered.name: ToolResultOut,
    events.NoticeGiven.name: NoticeOut,
    events.TurnFinished.name: TurnOut,
}
"""What each event's `data` holds."""
