"""Turns an MCP tool's result into text, images and documents. Importing this module imports the SDK."""

import json
from collections.abc import Iterator

from mcp import types
from pydantic_core import from_json

from app.services.conversation.text_files import opened
from app.values.base import replace_lone_surrogates
from app.values.messages import Content, Document, Part, Text

MAX_FILES = 1000


def content_of_result(result: types.CallToolResult) -> Content:
    parts = [part for part in _parts(result.content) if not isinstance(part, Text) or part.text.strip()]
    data = result.structured_content
    if data is not None and not _is_in_texts(data, [part.text for part in parts if isinstance(part, Text)]):
        parts.append(Text(json.dumps(data, ensure_ascii=False)))
    texts = [part.text for part in parts if isinstance(part, Text)]
    return replace_lone_surrogates("\n".join(texts)) if len(texts) == len(parts) else tuple(parts)


def _is_in_texts(data: object, texts: list[str]) -> bool:
    """Whether the texts hold the data. SDKs wrap a value that is no object as {"result": value}."""
    values = list(map(_json_in, texts))
    if isinstance(data, dict) and data.keys() == {"result"} and data not in values:
        data = data["result"]
    return data in values or data in texts or (bool(texts) and data in (values, texts))


def _json_in(text: str) -> object:
    try:
        return from_json(text)
    except ValueError:
        return text


def _parts(blocks: list[types.ContentBlock]) -> Iterator[Part]:
    files = 0
    for block in blocks:
        if not holds_file(block) or (files := files + 1) <= MAX_FILES:
            yield _part(block)
    if files > MAX_FILES:
        yield Text(f"[Cut off: {files - MAX_FILES} more files.]")


def holds_file(block: types.ContentBlock) -> bool:
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    return isinstance(content, types.ImageContent | types.AudioContent | types.BlobResourceContents)


def _part(block: types.ContentBlock) -> Part:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return Text(text)
        case types.ImageContent() | types.AudioContent():
            return _file(block.mime_type, block.data) or Text(
                f"[{block.type} not shown: {block.mime_type[:60]}]"
            )
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            name = replace_lone_surrogates(blob.uri.rpartition("/")[2][:200])
            shown = _file(blob.mime_type or "", blob.blob, name)
            return shown or Text(f"[binary resource not shown: {blob.uri[:200]}]")
        case types.ResourceLink():
            return Text(f"[resource: {block.uri[:200]}]")
    return Text(f"[{block.type} not shown]")


def _file(media_type: str, data: str, name: str = "") -> Part | None:
    """Return a file as a part, or None if no provider takes it. A text file becomes text, to be limited."""
    part = Document(f"data:{media_type.partition(',')[0][:200]};base64,{data}", name)
    file = opened(part)
    if isinstance(file.shown, Text):
        return file.shown
    return None if file.fault else part
