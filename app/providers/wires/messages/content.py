"""Converts the content blocks of Anthropic's Messages format to and from the service's own."""

import msgspec

from app.providers.hosts.host import Host
from app.providers.wires.base import is_inline
from app.providers.wires.links import link_in, note_for
from app.providers.wires.messages.reader import THINKING
from app.providers.wires.reader import Json
from app.values.messages import (
    Attachment,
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

WIRE = "anthropic"


class _Message(msgspec.Struct):
    content: list[msgspec.Raw]


class _ToolUse(msgspec.Struct):
    id: str = ""
    name: str = ""
    input: msgspec.Raw = msgspec.Raw(b"{}")


def raw_blocks(fragment: bytes) -> list[msgspec.Raw]:
    return msgspec.json.decode(fragment, type=_Message).content


def encoded(block: Block, host: Host) -> Json | msgspec.Raw:
    match block:
        case Text() | Reasoning():
            return {"type": "text", "text": block.text}
        case Image() | Document() if not (is_inline(block) or host.fetches(block)):
            return {"type": "text", "text": note_for(block)}
        case Image():
            return {"type": "image", "source": _source(block)}
        case Document():
            return {"type": "document", "source": _source(block)} | (
                {"title": block.name} if block.name else {}
            )
        case ToolCall():
            arguments = msgspec.Raw(block.arguments.strip())
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
        case ToolResult():
            parts = block.content
            content = parts if isinstance(parts, str) else [encoded(part, host) for part in parts]
            result = {"type": "tool_result", "tool_use_id": block.id, "content": content}
            return result | {"is_error": True} if block.is_error else result
        case Opaque():
            return msgspec.Raw(block.data)


def decoded(raw: msgspec.Raw, role: str) -> Block:
    fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    kind = msgspec.json.decode(fields.get("type", b"null"))
    if kind == "tool_use":  # its input stays as the model wrote it
        call = msgspec.json.decode(raw, type=_ToolUse)
        return ToolCall(call.id, call.name, bytes(call.input).decode())
    block = msgspec.json.decode(raw, type=Json)
    if kind in THINKING:
        return Reasoning(block.get("thinking") or "")
    if kind == "tool_result":
        content = block["content"]
        if not isinstance(content, str):
            content = tuple(filter(None, (_part(one, role) for one in content)))
        return ToolResult(block["tool_use_id"], content, block.get("is_error", False))
    return _part(block, role) or Opaque(WIRE, bytes(raw))


def _source(attachment: Attachment) -> Json:
    if not is_inline(attachment):
        return {"type": "url", "url": attachment.url}
    header, _, data = attachment.url[5:].partition(",")
    media_type = header.partition(";")[0].lower().replace("image/jpg", "image/jpeg")
    return {"type": "base64", "media_type": media_type, "data": data}


def _part(block: Json, role: str) -> Part | None:
    kind, source = block.get("type"), block.get("source")
    if kind == "text":
        return link_in(text := block.get("text", ""), role) or Text(text)
    if kind not in ("image", "document") or not source or source["type"] not in ("url", "base64"):
        return None
    url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    return Image(url) if kind == "image" else Document(url, block.get("title", ""))
