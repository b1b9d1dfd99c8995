"""Converts the items and parts of OpenAI's Responses format to and from the service's own blocks."""

import msgspec

from app.providers.wires.base import flagged, is_inline
from app.providers.wires.reader import Json, text_of
from app.providers.wires.responses.reader import reasoning_of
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

WIRE = "responses"


def encoded(part: Part | Opaque) -> Json | msgspec.Raw:
    match part:
        case Text():
            return {"type": "input_text", "text": part.text}
        case Image():
            return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
        case Document() if is_inline(part):
            return {"type": "input_file", "filename": part.filename, "file_data": part.url}
        case Document():
            return {"type": "input_file", "file_url": part.url}
        case Opaque():
            return msgspec.Raw(part.data)


def output(result: ToolResult) -> Json:
    """Return a tool's result as an item. Its output is a list, because only a part can carry a marker."""
    parts = list(map(encoded, flagged(result).parts))
    return {"type": "function_call_output", "call_id": result.id, "output": parts}


def decoded(item: Json) -> list[Block]:
    match item["type"]:
        case "message" if item.get("role", "assistant") == "assistant":
            return [Text(text_of(item["content"]))]
        case "message":
            return list(map(_part, item["content"]))
        case "function_call":
            return [ToolCall(item["call_id"], item["name"], item["arguments"])]
        case "function_call_output":
            parts = tuple(part for part in map(_part, item["output"]) if not isinstance(part, Opaque))
            only = parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else None
            return [ToolResult(item["call_id"], parts if only is None else only)]
        case "reasoning":
            return [Reasoning(reasoning_of(item))]
    return [Opaque(WIRE, dumps(item))]


def _part(part: Json) -> Part | Opaque:
    match part:
        case {"text": str(text)}:
            return Text(text)
        case {"image_url": str(url)}:
            return Image(url, part.get("detail", "").removeprefix("auto"))
        case {"file_data": str(url)} | {"file_url": str(url)}:
            return Document(url, part.get("filename", ""))
    return Opaque(WIRE, dumps(part))
