"""Images and documents as the transcript keeps them, and the data URLs in which they travel."""

import base64
import hashlib
from typing import Literal, Self
from urllib.parse import unquote_to_bytes

from app.values.base import Value
from app.values.messages import Attachment, Document, Image

PDF = "application/pdf"
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_SUBTYPES = ("json", "xml", "yaml", "x-yaml", "toml", "x-ndjson", "sql", "javascript", "x-sh")
_MAX_HEADER = 256


class Attached(Value, eq=False):
    """An attachment of a transcript's message. Two are equal whether or not their `content` is in hand."""

    type: Literal["image", "document"]
    digest: str
    """Of its bytes, or of its link."""
    offset: int = 0
    """How many characters of the message's text came before it."""
    name: str = ""
    url: str = ""
    """Only for a link, which the service never fetches."""
    media_type: str = ""
    """With its parameters, such as `charset`."""
    size: int = 0
    content: bytes = b""
    """The store keeps it apart, and reads it only when asked to."""

    @classmethod
    def of(cls, part: Attachment, offset: int) -> "Attached":
        attached = (
            cls("image", "", offset) if isinstance(part, Image) else cls("document", "", offset, part.name)
        )
        if media_type := media_type_of(part.url):
            return attached.replace(media_type=media_type).holding(content_of(part.url))
        return attached.replace(url=part.url, digest=digest_of(part.url.encode(errors="replace")))

    def holding(self, content: bytes) -> Self:
        return self.replace(content=content, size=len(content), digest=digest_of(content))

    def part(self) -> Attachment:
        """As a client would send it. The content must be in hand."""
        url = self.url or data_url(self.media_type, self.content)
        return Image(url) if self.type == "image" else Document(url, self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attached) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self.type, self.digest, self.offset, self.name, self.media_type


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def media_type_of(url: str) -> str:
    """A data URL's media type, with its parameters. Empty for any other URL."""
    head, comma, _ = url[:_MAX_HEADER].lower().partition(",")
    if not comma or not head.startswith("data:"):
        return ""
    return head[5:].removesuffix(";base64") or "text/plain"


def content_of(url: str, *, strict: bool = False) -> bytes:
    """A data URL's bytes. Broken base64 is taken as it stands, or raises ValueError if `strict`."""
    head, _, data = url.encode(errors="replace").partition(b",")
    if not head.lower().endswith(b";base64"):
        return unquote_to_bytes(data)
    try:
        return base64.b64decode(data.translate(None, b" \t\r\n"), validate=True)  # tools wrap it in lines
    except ValueError:
        if strict:
            raise
        return data


def essence(media_type: str) -> str:
    """A media type without its parameters."""
    return media_type.partition(";")[0].strip()


def is_text(media_type: str) -> bool:
    kind, _, subtype = essence(media_type).partition("/")
    return kind == "text" or (kind == "application" and subtype.rpartition("+")[2] in _TEXT_SUBTYPES)
