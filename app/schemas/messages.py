"""The messages of a transcript."""

from datetime import datetime
from typing import Literal

import msgspec
from pydantic import BaseModel, Field

from app.schemas.common import Body
from app.schemas.tools import ToolCallOut
from app.values.attachments import attachment_url, essence
from app.values.messages import Message, Role
from app.values.sessions import RunBy, TranscriptRow

MESSAGE_ID = r"^msg_[0-9]{1,18}$"


def number_of(message_id: str) -> int:
    return int(message_id.removeprefix("msg_"))


class MessageIn(Body):
    role: Literal["user", "assistant"]
    text: str = Field(pattern=r"\S")

    def value(self) -> Message:
        return Message.of(Role(self.role), self.text)


class AttachmentOut(BaseModel):
    type: Literal["image", "document"]
    name: str | None
    url: str | None = Field(
        description="The link that was sent, or this service's path to an inline one's bytes. "
        "Null for an inline image of the first release, which did not keep its bytes."
    )
    media_type: str | None = Field(description="Null for a link.")
    size: int | None = Field(description="In bytes. Null where the service does not hold them.")

    @classmethod
    def of_image(cls, stored: str) -> "AttachmentOut":
        """Describe an image of the first release, which stored only its link or its media type."""
        url, media_type = (stored, None) if ":" in stored else (None, stored)
        return cls(type="image", name=None, url=url, media_type=media_type, size=None)


class TranscriptCallOut(ToolCallOut):
    run_by: RunBy | None = Field(
        description="Who answers it: `nobody` if it is malformed, and null if an earlier release stored it."
    )
    needs_approval: bool


class ApprovalOut(BaseModel):
    approved: bool
    reason: str


class MessageOut(BaseModel):
    id: str = Field(description="Never reused in its session, and the same in a fork or an import.")
    client_id: str | None = Field(description="The id that the client gave its input.")
    role: Role
    text: str
    reasoning: str = Field(description="The readable part of the model's reasoning before a reply.")
    turn_id: str | None
    attachments: list[AttachmentOut]
    tool_calls: list[TranscriptCallOut]
    tool_call_id: str | None
    is_error: bool
    denied: bool = Field(description="Whether it is the result of a call that a person denied.")
    approval: ApprovalOut | None = Field(description="On a result, the decision that its call waited for.")
    created_at: datetime

    @classmethod
    def of(cls, session_id: str, line: TranscriptRow) -> "MessageOut":
        attachments = [
            AttachmentOut(
                type=attached.type,
                name=attached.name or None,
                url=attachment_url(session_id, line.id, index, attached),
                media_type=essence(attached.media_type) or None,
                size=None if attached.url else attached.size,
            )
            for index, attached in enumerate(line.message.attachments)
        ]
        fields = msgspec.structs.asdict(line.message) | {
            "id": line.id,
            "denied": line.message.approval is not None and not line.message.approval.approved,
            "turn_id": line.turn_id,
            "attachments": attachments or list(map(AttachmentOut.of_image, line.message.images)),
            "created_at": line.created_at,
        }
        return cls.model_validate(fields, from_attributes=True)
