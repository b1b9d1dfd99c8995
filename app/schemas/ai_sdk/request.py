"""The body that the AI SDK's `DefaultChatTransport` posts."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Raw
from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from app.errors import Invalid
from app.schemas.ai_sdk import outputs
from app.schemas.common import Name
from app.schemas.parts import Url
from app.services.page_chats.actions import Sent
from app.settings import Settings
from app.values.base import digest, dumps
from app.values.messages import Document, Image, Part, Text, ToolResult
from app.values.nesting import check_length, excess
from app.values.turns import Decision

CHAT_ID = r"^\.*[^\x00-\x1f\x7f/.][^\x00-\x1f\x7f/]*$"
"""A chat's id is one segment of a path. Browsers drop the segments `.` and `..`, so dots alone are no id."""


class UIDraftIn(BaseModel):
    """What a page says of the message that is being typed. Any other field is ignored."""

    input: str | None = Field(
        default=None, description="The draft so far. Only its size is used, to see whether it must compact."
    )


class UIApprovalIn(BaseModel):
    approved: bool | None = Field(default=None, strict=True)
    reason: str | None = Field(default=None, max_length=10_000)


class UIPartIn(BaseModel):
    """A part of a message. Only text, files and the answers to tool calls are read."""

    type: str
    text: str = ""
    url: Url | None = None
    media_type: str = Field(default="", alias="mediaType")
    filename: Name | Literal[""] | None = None
    call_id: str = Field(default="", alias="toolCallId")
    state: str = ""
    output: Any = None
    error: str = Field(default="", alias="errorText")
    approval: UIApprovalIn | None = None

    @model_validator(mode="after")
    def _has_its_file(self) -> Self:
        if self.type == "file" and self.url is None:
            raise ValueError("a file needs a url")
        return self

    def part(self) -> Part | None:
        if self.type == "file" and self.url:
            kind = Image if self.media_type.lower().startswith("image/") else Document
            return kind(self.url, name=self.filename or "")
        return Text(self.text) if self.type == "text" and self.text.strip() else None

    def result(self) -> ToolResult | None:
        if self.state == "output-available":
            return ToolResult(self.call_id, outputs.as_text(self.output))
        return ToolResult(self.call_id, self.error, is_error=True) if self.state == "output-error" else None

    def decision(self) -> Decision | None:
        if self.state != "approval-responded" or self.approval is None or self.approval.approved is None:
            return None
        return Decision(self.call_id, self.approval.approved, self.approval.reason or "")


class UIMessageIn(BaseModel):
    id: Name
    role: Literal["user", "assistant"]
    parts: list[UIPartIn]


class UIChatIn(BaseModel):
    """What a page has sent. Any other field is ignored."""

    id: Annotated[Name, Field(pattern=CHAT_ID, description="The chat's id, which belongs to the user.")]
    messages: list[Any] = Field(
        default=[],
        description="`UIMessage`s. The last is read, and from the one before it the answers to open calls.",
    )
    message: UIMessageIn | None = Field(default=None, description="The last message, in place of `messages`.")
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: Name | None = Field(default=None, alias="messageId")
    discard_later: bool = Field(
        default=False, strict=True, description="Lets a regeneration remove the messages that followed."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_the_last(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(messages := given.get("messages"), list) and messages:
            return given | {"message": messages[-1]}
        return given

    @field_validator("messages")
    @classmethod
    def _only_the_tail(cls, messages: list[Any]) -> list[Any]:
        return messages[-2:]

    def sent(self) -> Sent:
        # The count tells a copy of a request from that of a page which has seen the reply since.
        sent, count = self._read(), len(self.message.parts) if self.message else 0
        return sent.replace(digest=digest((sent, count)))

    def _read(self) -> Sent:
        if (last := self.message) is None:
            raise Invalid("empty_turn", "messages is empty. Send at least the last message.")
        regenerates = self.trigger == "regenerate-message"
        if last.role == "assistant":
            if regenerates:
                raise Invalid("invalid_request", "messages: a regeneration must end with the user's message.")
            return _with_answers(Sent("continue", last.id), last)
        if not (parts := tuple(filter(None, (part.part() for part in last.parts)))):
            raise Invalid("empty_turn", "The last message has no text and no file.")
        if regenerates or self.message_id:
            asks: Literal["regenerate", "edit"] = "regenerate" if regenerates else "edit"
            return Sent(asks, last.id, parts, replaces=self.message_id, discard_later=self.discard_later)
        sent = Sent("send", last.id, parts)
        with suppress(ValidationError, IndexError):
            return _with_answers(sent, UIMessageIn.model_validate(self.messages[-2]))
        return sent

    def file_fields(self) -> list[str]:
        """Return the place in the body of each file, for error messages."""
        parts = self.message.parts if self.message else ()
        return [f"message.parts.{index}.url" for index, part in enumerate(parts) if part.type == "file"]


def _with_answers(sent: Sent, message: UIMessageIn) -> Sent:
    return sent.replace(
        results=tuple(filter(None, (part.result() for part in message.parts))),
        decisions=tuple(filter(None, (part.decision() for part in message.parts))),
    )


_NAMES = [field.alias or name for name, field in UIChatIn.model_fields.items()]
_fields = msgspec.json.Decoder(msgspec.defstruct("Fields", [(name, Raw, Raw()) for name in _NAMES])).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_MASKS = {b"\\ud": b"\\/\xff", b"\\uD": b"\\/\xfe"}
"""Stand-ins for the start of a surrogate's escape. They are skipped as text, and UTF-8 never holds them."""


def tail_of(raw: bytes, settings: Settings) -> bytes:
    """Cut a body down to the fields and messages that are read. The rest is only skipped over.

    Half of an emoji would stop the decoder even where it only skips, so surrogates are masked meanwhile.
    """
    for escape, mask in _MASKS.items():
        raw = raw.replace(escape, mask)
    raw = _cut(raw, settings)
    for escape, mask in _MASKS.items():
        raw = raw.replace(mask, escape)
    return raw


def _cut(raw: bytes, settings: Settings) -> bytes:
    """Return the shortened body, or the whole of a malformed one, for the usual parser to refuse."""
    try:
        fields = {name: value for name, value in msgspec.structs.asdict(_fields(raw)).items() if value}
        if "messages" not in fields:
            return dumps(fields)
        check_length("messages", bytes(fields["messages"]), settings.max_messages)
        *before, last = map(bytes, _items(fields["messages"])[-2:])
    except (ValueError, RecursionError):
        return raw
    depth, values = settings.max_json_depth - 2, settings.max_json_values // 2
    answers = [each for each in before if b'"toolCallId"' in each and not excess(each, depth, values)]
    return dumps(fields | {"messages": list(map(Raw, [*answers, last])), "message": None})
