"""Images and documents as the transcript keeps them, and the data URLs in which they travel."""

import base64
import binascii
import re
from collections.abc import Iterator
from io import BytesIO
from typing import Literal, Self

from app.values.base import Value, digest_of
from app.values.messages import Attachment, Document, Image

PDF = "application/pdf"
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_SUBTYPES = ("json", "xml", "yaml", "x-yaml", "toml", "x-ndjson", "sql", "javascript", "x-sh")
PATH = re.compile(
    r"/sessions/(?P<session>\w{1,64})/messages/msg_(?P<number>\d{1,18})/attachments/(?P<index>\d{1,9})",
    re.ASCII,
)
"""The path at which this service serves an inline attachment."""
_MAX_HEADER = 256
_PIECE = 64 * 1024
"""The size in which a data URL is decoded, so that it is not copied whole and other threads can run."""
_STRAY_PERCENT = re.compile(rb"%(?![0-9a-fA-F]{2})")


class Attached(Value, eq=False):
    """An attachment of a transcript's message. Equality ignores whether its `content` is loaded."""

    type: Literal["image", "document"]
    digest: str
    """The digest of its bytes, or of its link."""
    offset: int = 0
    """How many characters of the message's text came before it."""
    name: str = ""
    url: str = ""
    """The address of a linked file, which the service never fetches. It is empty for an inline one."""
    media_type: str = ""
    """The media type with its parameters, such as `charset`."""
    size: int = 0
    content: bytes = b""
    """The file's bytes. The store keeps them separately, and loads them only on request."""

    def holding(self, content: bytes) -> Self:
        return self.replace(content=content, size=len(content), digest=digest_of(content))

    def part(self) -> Attachment:
        """Return it as the part that a client would send. Its content must be loaded."""
        url = self.url or data_url(self.media_type, self.content)
        return Image(url, name=self.name) if self.type == "image" else Document(url, self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attached) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        """Return the fields that equality compares. Not the type: older rows took that from a label."""
        return self.digest, self.offset, self.name


def attachment_url(session_id: str, message_id: str, index: int, attached: Attached) -> str:
    return attached.url or f"/sessions/{session_id}/messages/{message_id}/attachments/{index}"


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def media_type_of(url: str) -> str:
    """Return a data URL's media type with its parameters, or "" for any other URL."""
    head, comma, _ = url[:_MAX_HEADER].lower().partition(",")
    if not comma or not head.startswith("data:"):
        return ""
    return head[5:].removesuffix(";base64") or "text/plain"


def content_of(url: str, *, strict: bool = False) -> bytes:
    """Decode a data URL. Broken base64 is returned undecoded, or raises ValueError if `strict`."""
    start, content = url.find(",") + 1, BytesIO()
    is_base64 = url[max(start - 8, 0) : start].lower() == ";base64,"
    pieces = (url[at : at + _PIECE].encode(errors="replace") for at in range(start, len(url), _PIECE))
    try:
        content.writelines(_from_base64(pieces) if is_base64 else _from_percent(pieces))
    except ValueError:
        if strict:
            raise
        return url[start:].encode(errors="replace")
    return content.getvalue()


def _from_base64(pieces: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        data = rest + piece.translate(None, b" \t\r\n")  # tools wrap it in lines
        end = len(data) - len(data) % 4
        yield base64.b64decode(data[:end], validate=True)
        rest = data[end:]
    yield base64.b64decode(rest, validate=True)


def _from_percent(pieces: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        data = rest + piece
        end = cut if (cut := data.find(b"%", -2)) >= 0 else len(data)
        # Quoted-printable differs only in its sign, and is decoded in C: `unquote` takes six times as long.
        escaped = _STRAY_PERCENT.sub(b"%25", data[:end]).replace(b"=", b"%3D")
        yield binascii.a2b_qp(escaped.replace(b"%", b"="))
        rest = data[end:]
    yield rest


def is_plain(url: str, media_type: str, size: int) -> bool:
    """Whether a valid data URL of `size` bytes is spelled as `data_url` would spell it."""
    head = f"data:{media_type};base64,"
    return url.startswith(head) and len(url) == len(head) + (size + 2) // 3 * 4


def essence(media_type: str) -> str:
    """Return a media type without its parameters."""
    return media_type.partition(";")[0].strip()


def is_text(media_type: str) -> bool:
    kind, _, subtype = essence(media_type).partition("/")
    return kind == "text" or (kind == "application" and subtype.rpartition("+")[2] in _TEXT_SUBTYPES)
