"""Converts Chat Completions messages and their parts to and from the service's own blocks."""

import msgspec

from app.providers.wires.base import flagged, is_inline
from app.providers.wires.chat.pieces import thinking_of, thinking_parts
from app.providers.wires.links import link_in, note_for
from app.providers.wires.reader import Json
from app.values.base import dumps
from app.values.messages import (
    Block,
    Document,
    Image,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

WIRE = "chat"


def encoded(part: Part | Opaque, *, fetches_documents: bool) -> Json | msgspec.Raw:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            detail = {"detail": part.detail} if part.detail else {}
            return {"type": "image_url", "image_url": {"url": part.url, **detail}}
        case Document() if not (fetches_documents or is_inline(part)):
            return {"type": "text", "text": note_for(part)}
        case Document():
            return {"type": "file", "file": {"filename": part.filename, "file_data": part.url}}
        case Opaque():
            return msgspec.Raw(part.data)


def text_of(result: ToolResult) -> Text:
    """Return a result's text, which is all that a tool message can hold."""
    return Text(flagged(result).text or "The result is attached to the next message.")


def decoded(message: Json) -> list[Block]:
    content = message.get("content") or []
    parts = [Text(content)] if isinstance(content, str) else [_part(one, message["role"]) for one in content]
    if message["role"] == "tool":
        text = "\n\n".join(part.text for part in parts if isinstance(part, Text))
        return [ToolResult(message["tool_call_id"], text)]
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if thinking := thinking_parts(content):
        reasoning, parts = thinking_of(thinking), parts[len(thinking) :]
    calls = [
        ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls", ())
    ]
    return [*([Reasoning(reasoning)] if isinstance(reasoning, str) else []), *parts, *calls]


def _part(part: Json, role: str) -> Part | Opaque:
    match part:
        case {"text": str(text)}:
            return link_in(text, role) or Text(text)
        case {"image_url": {"url": str(url)} as image}:
            return Image(url, image.get("detail", ""))
        case {"file": {"file_data": str(url), "filename": str(name)}}:
            return Document(url, name)
    return Opaque(WIRE, dumps(part))
