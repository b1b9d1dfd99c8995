"""All that a browser may read. A reply is cut down to these models, so a field that they lack is hidden.

They share no model with the replies for keys, since a field added there would otherwise show here.
"""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from app.schemas.browser_errors import detail_for_browser
from app.schemas.common import Page
from app.schemas.messages import MessageOut
from app.schemas.sessions import SessionOut
from app.schemas.turns import NoticeOut, TurnOut
from app.schemas.warming import WarmOut
from app.values import events
from app.values.turns import Status
from app.values.warming import Reason


class BrowserToolCall(BaseModel):
    id: str
    name: str
    arguments: str = Field(description="JSON text, exactly as the model wrote it.")


class BrowserTranscriptCall(BrowserToolCall):
    run_by: Literal["client", "server", "nobody"] | None
    needs_approval: bool


class BrowserSession(BaseModel):
    """What a browser reads of a session."""

    id: str
    chat_id: str | None = Field(description="The id of its chat on `/ai-sdk`.")
    status: Literal["open", "ended"]
    title: str | None
    title_pending: bool = Field(description="Whether the model is being asked for a title.")
    tool_calls: list[BrowserToolCall] = Field(description="The calls that the client has to answer.")
    approvals: list[BrowserToolCall] = Field(description="The calls that wait for a person's decision.")
    created_at: datetime
    updated_at: datetime


class BrowserPart(BaseModel):
    type: str
    text: str | None = None
    name: str | None = None
    url: str | None = None


class BrowserToolResult(BaseModel):
    id: str
    content: str | list[BrowserPart]
    is_error: bool = False


class BrowserNotice(BaseModel):
    id: str
    text: str
    created_at: datetime


class BrowserFeedback(BaseModel):
    score: float
    comment: str | None


class BrowserTurnError(BaseModel):
    status: int
    code: str
    detail: str
    limit: str | None = Field(default=None, description="The setting that was reached.")

    @model_validator(mode="after")
    def _in_a_browsers_words(self) -> Self:
        self.detail = detail_for_browser(self.code, self.detail, self.limit)
        return self


class BrowserTurn(BaseModel):
    """What a browser reads of a turn."""

    id: str
    session_id: str
    status: Status
    stop_reason: str | None
    text: str
    tool_calls: list[BrowserToolCall] = Field(description="The calls that the client has to answer.")
    approvals: list[BrowserToolCall] = Field(description="The calls that wait for a person's decision.")
    notices: list[BrowserNotice]
    error: BrowserTurnError | None
    input: str | list[BrowserPart] | None = Field(description="Shown until it joins the history.")
    client_id: str | None = Field(description="Shown until it joins the history.")
    tool_results: list[BrowserToolResult] | None = Field(description="Shown until it joins the history.")
    feedback: BrowserFeedback | None
    replaced_by: str | None = Field(description="The turn that took its place in the history.")
    created_at: datetime


class BrowserWarming(BaseModel):
    """What a browser reads of a warming."""

    session_id: str
    warmed: bool
    reason: Reason | None = Field(description="Why there was nothing to do.")


class BrowserAttachment(BaseModel):
    type: Literal["image", "document"]
    name: str | None
    url: str | None
    media_type: str | None
    size: int | None


class BrowserMessage(BaseModel):
    id: str
    client_id: str | None
    role: Literal["user", "assistant", "tool"]
    text: str
    reasoning: str
    turn_id: str | None
    attachments: list[BrowserAttachment]
    tool_calls: list[BrowserTranscriptCall]
    tool_call_id: str | None
    is_error: bool
    denied: bool
    created_at: datetime


class BrowserMessages(BaseModel):
    data: list[BrowserMessage]
    next_cursor: str | None

    @field_validator("data", mode="before")
    @classmethod
    def _without_instructions(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Hide the application's system messages, which an imported or /v1 history may have."""
        return [message for message in messages if message["role"] != "system"]


class BrowserSessions(BaseModel):
    data: list[BrowserSession]
    next_cursor: str | None


class BrowserTurns(BaseModel):
    data: list[BrowserTurn]
    next_cursor: str | None


class BrowserNotices(BaseModel):
    data: list[BrowserNotice]
    next_cursor: str | None


class BrowserStep(BaseModel):
    message_id: str
    input_message_id: str | None


class BrowserTextDelta(BaseModel):
    text: str
    message_id: str
    separator: str = ""


class BrowserToolDropped(BaseModel):
    id: str
    name: str
    message_id: str


class BrowserToolDelta(BrowserToolDropped):
    index: int = Field(description="Counts the reply's tool calls from zero.")
    arguments: str
    run_by: Literal["client", "server"]


class BrowserToolCalled(BrowserTranscriptCall):
    message_id: str


class BrowserToolAnswered(BrowserToolResult):
    denied: bool
    message_id: str


REPLIES: dict[type[BaseModel], type[BaseModel]] = {
    SessionOut: BrowserSession,
    TurnOut: BrowserTurn,
    WarmOut: BrowserWarming,
    Page[SessionOut]: BrowserSessions,
    Page[TurnOut]: BrowserTurns,
    Page[MessageOut]: BrowserMessages,
    Page[NoticeOut]: BrowserNotices,
}
"""The browser's model for each model that a route replies with."""

PAYLOADS: dict[str, type[BaseModel]] = {
    events.TurnStarted.name: BrowserTurn,
    events.StepStarted.name: BrowserStep,
    events.TextDelta.name: BrowserTextDelta,
    events.ReasoningDelta.name: BrowserTextDelta,
    events.ToolDelta.name: BrowserToolDelta,
    events.ToolCalled.name: BrowserToolCalled,
    events.ToolDropped.name: BrowserToolDropped,
    events.ToolAnswered.name: BrowserToolAnswered,
    events.NoticeGiven.name: BrowserNotice,
    events.TurnFinished.name: BrowserTurn,
}
"""What each event's `data` holds for a browser. It is sent no other event."""


def narrowed(model: type[BaseModel], whole: bytes) -> bytes:
    """Cut the JSON that an API key would get down to the fields that `model` lists."""
    return model.model_validate_json(whole).model_dump_json(exclude_unset=True).encode()
