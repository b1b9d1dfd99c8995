"""A turn's input: text, images and documents."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from app.errors import Invalid
from app.schemas.common import Body, Name
from app.values.attachments import PATH, data_url, media_type_of
from app.values.messages import Document, Image, Part, Text

_TYPES = {
    "input_text": "text",
    "image_url": "image",
    "input_image": "image",
    "input_file": "document",
    "file": "document",
}
_LINK = re.compile(r"https?://\S+", re.IGNORECASE)
_LISTED = ("media_type", "size")
"""The fields of a listed attachment that a part lacks. They are ignored, so that it can be sent back."""


def _reachable(url: str) -> str:
    if not (media_type_of(url) or _LINK.fullmatch(url) or PATH.fullmatch(url)):
        raise ValueError("must be an http(s) URL, a data URL, or the url of a message's attachment")
    return url


Url = Annotated[str, AfterValidator(_reachable)]


class TextIn(Body):
    type: Literal["text"]
    text: str


class ImageIn(Body):
    """An image. OpenAI's and Anthropic's shapes are accepted too, as is `media_type` with base64 `data`."""

    type: Literal["image"]
    url: Url = Field(
        description="An http(s) URL, the `url` of a message's attachment, "
        "or a data URL of a PNG, JPEG, GIF or WebP image."
    )

    @model_validator(mode="before")
    @classmethod
    def _in_any_shape(cls, given: dict[str, Any]) -> dict[str, Any]:
        source = given.get("source") or given.get("image_url") or given
        if not isinstance(source, dict):
            return {"type": "image", "url": source}
        if "data" in source:
            return {"type": "image", "url": f"data:{source.get('media_type')};base64,{source['data']}"}
        return {"type": "image", "url": source.get("url")}


class DocumentIn(Body):
    """A file. OpenAI's and Anthropic's shapes are accepted too, as is `media_type` with base64 `data`."""

    type: Literal["document"]
    url: Url = Field(
        description="An http(s) URL, the `url` of a message's attachment, "
        "or a data URL of a PDF or a text file of up to 20 MiB."
    )
    name: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_any_shape(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "url" in given:
            return {name: value for name, value in given.items() if name not in _LISTED}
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


def _by_our_name(part: Any) -> Any:
    if isinstance(part, dict) and isinstance(kind := part.get("type"), str) and kind in _TYPES:
        return {**part, "type": _TYPES[kind]}
    return part


PartIn = Annotated[
    Annotated[TextIn | ImageIn | DocumentIn, Field(discriminator="type")], BeforeValidator(_by_our_name)
]


def parts_of(given: str | list[TextIn | ImageIn | DocumentIn] | None) -> tuple[Part, ...]:
    """Convert an input to parts. Blank text is left out, since providers refuse it."""
    if isinstance(given, str):
        return (Text(given),) if given.strip() else ()
    parts = map(_value, given or ())
    return tuple(part for part in parts if not isinstance(part, Text) or part.text.strip())


def file_fields(field: str, given: str | list[TextIn | ImageIn | DocumentIn] | None) -> Iterator[str]:
    """Yield the path in the body of each image and document of `field`, for error messages."""
    for index, part in enumerate(given if isinstance(given, list) else ()):
        if not isinstance(part, TextIn):
            yield f"{field}.{index}.{part.type}.url"


def check_parts(body: dict[str, Any], most: int) -> None:
    """Refuse a turn that has too many parts, before any is read. A tool result counts as at least one."""
    given, results = body.get("input"), body.get("tool_results")
    count = len(given) if isinstance(given, list) else 0
    for result in results if isinstance(results, list) else ():
        parts = result.get("parts") if isinstance(result, dict) else None
        count += len(parts) if parts and isinstance(parts, list) else 1
    if count > most:
        detail = f"input and tool_results have {count:,} parts, and the limit is {most:,}."
        raise Invalid("too_many_parts", detail, param="tool_results" if results else "input")


def _value(part: TextIn | ImageIn | DocumentIn) -> Part:
    if isinstance(part, TextIn):
        return Text(part.text)
    return Image(part.url) if isinstance(part, ImageIn) else Document(part.url, part.name or "")
