"""A chat's history as `UIMessage`s. An answer's parts are what its stream's chunks add up to."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app.schemas.ai_sdk.chunks import DECISION, Chunk, Chunks, metadata
from app.services.conversation.messages import parts_of
from app.services.page_chats.view import Answer, Chat, Question
from app.values.attachments import PDF, attachment_url, essence, media_type_of
from app.values.base import dumps
from app.values.messages import Document, Text
from app.values.page_chats import Ending
from app.values.turns import Status


class UIErrorOut(BaseModel):
    code: str
    detail: str


class UIMetadataOut(BaseModel):
    session_id: str
    turn_id: str | None = Field(description="The message's newest turn. Null if the application added it.")
    status: Status
    score: float | None = Field(description="The feedback on that turn.")
    error: UIErrorOut | None


class UIPartOut(BaseModel):
    """A part, as the AI SDK defines it: `step-start`, `text`, `reasoning`, `file` or `tool-NAME`."""

    model_config = ConfigDict(extra="allow")

    type: str


class UIMessageOut(BaseModel):
    id: str
    role: Literal["user", "assistant"]
    metadata: UIMetadataOut | None = Field(
        default=None, description="On every answer, and on a question whose turn ended without one."
    )
    parts: list[UIPartOut]


def history(chat: Chat, endings: dict[str, Ending]) -> bytes:
    session_id, messages = chat.session.id, []
    for message in chat.messages:
        if isinstance(message, Answer):
            about = metadata(session_id, message.turn_id, endings.get(message.turn_id or ""))
            parts = _answer_parts(session_id, message, asks=about["status"].finished)
            messages.append({"id": message.id, "role": "assistant", "metadata": about, "parts": parts})
        else:
            parts = list(_question_parts(session_id, message))
            messages.append({"id": message.id, "role": "user", "parts": parts})
    if (
        chat.messages
        and isinstance(last := chat.messages[-1], Question)
        and not (last.row or chat.unfinished)
    ):
        turn_id = chat.turns[-1].id
        messages[-1]["metadata"] = metadata(session_id, turn_id, endings.get(turn_id))
    return dumps(messages)


def _question_parts(session_id: str, question: Question) -> Iterator[dict[str, Any]]:
    parts, types = question.parts, {}
    if row := question.row:
        files = [
            each.replace(url=attachment_url(session_id, row.id, index, each))
            for index, each in enumerate(row.message.attachments)
        ]
        parts = parts_of(row.message.replace(attachments=tuple(files)))
        types = {each.url: each.media_type for each in files}
    for part in parts:
        if isinstance(part, Text):
            yield {"type": "text", "text": part.text}
            continue
        media_type = essence(types.get(part.url) or media_type_of(part.url))
        linked = PDF if isinstance(part, Document) else "image/*"  # a link's type is not stored
        name = {"filename": part.name} if part.name else {}
        yield {"type": "file", "mediaType": media_type or linked, **name, "url": part.url}


def _answer_parts(session_id: str, answer: Answer, *, asks: bool) -> list[dict[str, Any]]:
    chunks = Chunks(session_id, answer.id, answer.turn_id)
    return parts_from([*chunks.stored(answer), *(chunks.requests() if asks else ())])


def parts_from(chunks: Iterable[Chunk]) -> list[dict[str, Any]]:
    """Add up the chunks of stored messages, as the SDK does in the page. Each text comes in one piece."""
    parts: list[dict[str, Any]] = []
    calls: dict[str, dict[str, Any]] = {}
    for chunk in chunks:
        kind, call_id = chunk["type"], chunk.get("toolCallId", "")
        if kind == "start-step":
            parts.append({"type": "step-start"})
        elif kind == "text-delta":
            parts.append({"type": "text", "text": chunk["delta"], "state": "done"})
        elif kind == "reasoning-delta":
            parts.append({"type": "reasoning", "id": chunk["id"], "text": chunk["delta"], "state": "done"})
        elif kind == "tool-input-available":
            calls[call_id] = {"type": f"tool-{chunk['toolName']}", "state": "input-available"}
            calls[call_id] |= _only(chunk, "toolCallId", "input", "providerExecuted")
            parts.append(calls[call_id])
        elif kind == "tool-approval-request":
            calls[call_id] |= {"state": "approval-requested", "approval": {"id": call_id}}
        elif kind == DECISION:
            approval = {"id": call_id} | _only(chunk, "approved", "reason")
            calls[call_id] |= {"state": "approval-responded", "approval": approval}
        elif kind.startswith("tool-output-"):
            calls[call_id] |= {"state": kind.removeprefix("tool-")}
            calls[call_id] |= _only(chunk, "output", "errorText", "providerExecuted")
    return parts


def _only(chunk: Chunk, *names: str) -> dict[str, Any]:
    return {name: chunk[name] for name in names if name in chunk}
