"""A turn's input: text and images."""

import base64
import binascii
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from app.schemas.common import Body
from app.values.messages import Image, Part, Text, plain_data_url

_INLINE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,")
_TYPES = {"input_text": "text", "image_url": "image", "input_image": "image"}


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
        if re.fullmatch(r"https?://\S+", url, re.IGNORECASE):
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


def _by_our_name(part: Any) -> Any:
    if isinstance(part, dict) and isinstance(kind := part.get("type"), str) and kind in _TYPES:
        return {**part, "type": _TYPES[kind]}
    return part


PartIn = Annotated[Annotated[TextIn | ImageIn, Field(discriminator="type")], BeforeValidator(_by_our_name)]


def parts_of(given: str | list[TextIn | ImageIn] | None) -> tuple[Part, ...]:
    """Blank text is left out, since providers refuse it."""
    if isinstance(given, str):
        return (Text(given),) if given.strip() else ()
    parts = (Text(part.text) if isinstance(part, TextIn) else Image(part.url) for part in given or ())
    return tuple(part for part in parts if isinstance(part, Image) or part.text.strip())
