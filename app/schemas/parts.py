"""A turn's input: text, images and documents."""

import base64
import binascii
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from app.schemas.common import Body, Name
from app.services.conversation.text_files import text_of
from app.settings import MIB
from app.values.attachments import PDF, content_of, data_url, essence, is_text, media_type_of
from app.values.messages import Document, Image, Part, Text, plain_data_url

_INLINE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,")
_TYPES = {
    "input_text": "text",
    "image_url": "image",
    "input_image": "image",
    "input_file": "document",
    "file": "document",
}
_LINK = re.compile(r"https?://\S+", re.IGNORECASE)
_VAGUE_TYPES = ("application/octet-stream", "application/vnd.ms-excel")
"""What browsers call a file whose ending they do not know, and a CSV file on Windows."""
MAX_DOCUMENT_BYTES = 20 * MIB


class TextIn(Body):
    type: Literal["text"]
    text: str


class ImageIn(Body):
    """`media_type` with base64 `data`, and OpenAI's and Anthropic's shapes, are accepted too."""

    type: Literal["image"]
    url: str = Field(description="An http(s) URL, or a base64 data URL of a PNG, JPEG, GIF or WebP image.")

    @model_validator(mode="before")
    @classmethod
    def _in_any_shape(cls, given: dict[str, Any]) -> dict[str, Any]:
        source = given.get("source") or given.get("image_url") or given
        if not isinstance(source, dict):
            return {"type": "image", "url": source}
        if "data" in source:
            return {"type": "image", "url": f"data:{source.get('media_type')};base64,{source['data']}"}
        return {"type": "image", "url": source.get("url")}

    @field_validator("url")
    @classmethod
    def _sendable(cls, url: str) -> str:
        if _LINK.fullmatch(url):
            return url
        url = plain_data_url(url)
        if not (inline := _INLINE.match(url)):
            raise ValueError("must be an http(s) URL, or a base64 data URL of a PNG, JPEG, GIF or WebP image")
        try:
            if not base64.b64decode(url[inline.end() :], validate=True):
                raise binascii.Error
        except ValueError:
            raise ValueError("holds no valid base64 data") from None
        return url


class DocumentIn(Body):
    """`media_type` with base64 `data`, and OpenAI's and Anthropic's shapes, are accepted too."""

    type: Literal["document"]
    url: str = Field(description="An http(s) URL, or a data URL of a PDF or a text file of up to 20 MiB.")
    name: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_any_shape(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "url" in given:
            return given
        source = given.get("source") or given.get("file") or given
        source = source if isinstance(source, dict) else {}
        url = source.get("url") or source.get("file_data") or source.get("file_url")
        if source.get("type") == "text":
            url = data_url("text/plain", str(source.get("data", "")).encode())
        elif "data" in source:
            url = f"data:{source.get('media_type')};base64,{source['data']}"
        return {
            "type": "document",
            "url": url,
            "name": given.get("name") or given.get("title") or source.get("filename"),
        }

    @field_validator("url")
    @classmethod
    def _readable(cls, url: str) -> str:
        if _LINK.fullmatch(url):
            return url
        if not (media_type := media_type_of(url)):
            raise ValueError("must be an http(s) URL, or a data URL of a PDF or a text file")
        try:
            content = content_of(url, strict=True)
        except ValueError:
            raise ValueError("holds no valid base64 data") from None
        if not 0 < len(content) <= MAX_DOCUMENT_BYTES:
            raise ValueError(f"holds {len(content):,} bytes, and a document has 1 to {MAX_DOCUMENT_BYTES:,}")
        kind = essence(media_type)
        if kind == PDF or (not is_text(kind) and content.startswith(b"%PDF-")):
            return data_url(PDF, content)
        if not is_text(kind) and kind not in _VAGUE_TYPES:
            raise ValueError(f"is of the type {kind[:100]}, and a document must be a PDF or a text file")
        url = url if is_text(kind) else data_url("text/plain", content)
        text_of(url)
        return url


def _by_our_name(part: Any) -> Any:
    if isinstance(part, dict) and isinstance(kind := part.get("type"), str) and kind in _TYPES:
        return {**part, "type": _TYPES[kind]}
    return part


PartIn = Annotated[
    Annotated[TextIn | ImageIn | DocumentIn, Field(discriminator="type")], BeforeValidator(_by_our_name)
]


def parts_of(given: str | list[TextIn | ImageIn | DocumentIn] | None) -> tuple[Part, ...]:
    """Blank text is left out, since providers refuse it."""
    if isinstance(given, str):
        return (Text(given),) if given.strip() else ()
    parts = map(_value, given or ())
    return tuple(part for part in parts if not isinstance(part, Text) or part.text.strip())


def _value(part: TextIn | ImageIn | DocumentIn) -> Part:
    if isinstance(part, TextIn):
        return Text(part.text)
    return Image(part.url) if isinstance(part, ImageIn) else Document(part.url, part.name or "")
