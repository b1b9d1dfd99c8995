"""Identifies an attached file by its bytes. Text files reach the model as text, which every model reads."""

import re
import sys
from collections.abc import Iterable, Sequence
from email.message import Message as Headers

from app.errors import Invalid
from app.services import prompt
from app.services.runtime.heavy import off_loop
from app.values.attachments import (
    IMAGE_TYPES,
    PDF,
    Attached,
    content_of,
    data_url,
    essence,
    is_plain,
    is_text,
    media_type_of,
)
from app.values.base import Value, digest_of, replace_lone_surrogates
from app.values.messages import Attachment, Block, Document, Image, Message, Part, Text, ToolResult
from app.values.text import UNKNOWN_TYPE, NotText, UnclearEncoding, decode

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}%PDF-"),
}
_PDF_PREAMBLE = 1024
"""Readers take a PDF that has this many other bytes before its signature."""
_DETECTION_BYTES = 16 * 1024
"""Telling a file's encoding takes as long as decoding this many bytes, however small the file is."""
_SHORT_HISTORY = 100
_HISTORY_FACTOR = 10
_ADVICE = "save it as UTF-8, or give its charset in the data URL"


class File(Value):
    """An image or a document that has been read."""

    attached: Attached
    """What the transcript keeps of it."""
    shown: Part | None = None
    """What the model gets, if that is not the part as it was sent."""
    fault: str = ""
    """Why a model may be unable to read it, in words that follow its name."""


def opened(part: Attachment) -> File:
    """Read a file. The result is cached on the part, so that each file is read once."""
    file: File | None = vars(part).get("file")
    if file is None:
        file = vars(part)["file"] = _read(part)
    return file


async def open_all(parts: Sequence[Part]) -> None:
    """Read the files among `parts` off the event loop, so that later steps find them read."""
    if unread := [part for part in parts if not isinstance(part, Text) and not vars(part)]:
        await off_loop(work_in(unread), lambda: list(map(opened, unread)))


def check_parts(new_messages: Sequence[Message], most: int) -> None:
    """Refuse a chat whose messages after the last reply have too many parts."""
    blocks = (block for message in new_messages for block in message.blocks)
    count = sum([len(block.parts) if isinstance(block, ToolResult) else 1 for block in blocks])
    if count > most:
        detail = f"The messages after the last reply have {count:,} parts, and the limit is {most:,}."
        raise Invalid("too_many_parts", detail, param="messages")


def check_files(count: int, most_parts: int, field: str) -> None:
    """Refuse a whole history that has far more files than one turn may add."""
    if count > (most := most_parts * _HISTORY_FACTOR):
        detail = f"{field}: there are {count:,} images and files, and the limit is {most:,}."
        raise Invalid("too_many_parts", detail, param=field)


def work_in(parts: Iterable[Part]) -> int:
    """Return how much work it is to prepare these parts for a model, as a number of bytes."""
    return sum([len(p.text) if isinstance(p, Text) else len(p.url) + _DETECTION_BYTES for p in parts])


def work_in_history(messages: Sequence[Message]) -> int:
    """Return the work of encoding these messages, in bytes. Many count as heavy, however short they are."""
    if len(messages) > _SHORT_HISTORY:
        return sys.maxsize
    results = (result for message in messages for result in message.results)
    return sum([work_in(each.parts) for each in messages]) + sum([work_in(each.parts) for each in results])


def readable(part: Part) -> Part:
    """Return the part as the model gets it: a text file as text, and any other file by its real type."""
    return part if isinstance(part, Text) else opened(part).shown or part


def with_files_read(message: Message) -> Message:
    def read(block: Block) -> Block:
        if isinstance(block, ToolResult) and not isinstance(block.content, str):
            return block.replace(content=tuple(map(readable, block.content)))
        return readable(block) if isinstance(block, Attachment) else block

    return message.replace(blocks=tuple(map(read, message.blocks)))


def _read(part: Attachment) -> File:
    sent = Attached("image" if isinstance(part, Image) else "document", "", name=part.name)
    if not (label := media_type_of(part.url)):
        return File(sent.replace(url=part.url, digest=digest_of(part.url.encode(errors="replace"))))
    sent = sent.replace(media_type=label)
    try:
        content = content_of(part.url, strict=True)
    except ValueError:
        return _unreadable(sent.holding(content_of(part.url)), "holds no valid base64 data")
    sent, claimed = sent.holding(content), essence(label)
    if not content:
        return _unreadable(sent, "holds 0 bytes")
    if found := next((kind for kind, signature in _SIGNATURES.items() if signature.match(content)), None):
        return _binary(part, sent, found)
    if claimed == PDF and b"%PDF-" in content[:_PDF_PREAMBLE]:
        return _binary(part, sent, PDF)
    try:
        return _text(sent)
    except UnclearEncoding as error:
        return _as_text(sent, f"{error.cause}; {_ADVICE}")
    except NotText as error:
        if error.binary_type is None:
            return _as_text(sent, f"cannot be read as {error.encoding[:40]} text; {_ADVICE}")
        if error.binary_type == UNKNOWN_TYPE and claimed in (PDF, *IMAGE_TYPES):
            return _binary(part, sent, claimed)  # the bytes say nothing, so the provider decides
        kind = error.binary_type
        if kind == UNKNOWN_TYPE:
            kind = "NUL or other control bytes" if is_text(claimed) or claimed == kind else claimed
        taken = "a PDF, a text file or a PNG, JPEG, GIF or WebP image"
        return _unreadable(sent, f"holds binary data ({kind[:100]}), and is not {taken}")


def _binary(part: Attachment, sent: Attached, media_type: str) -> File:
    attached = sent.replace(type="document" if media_type == PDF else "image", media_type=media_type)
    is_right = is_plain(part.url, media_type, sent.size)
    if is_right and attached.type == sent.type:
        return File(attached)
    url = part.url if is_right else data_url(media_type, sent.content)
    if media_type == PDF:
        return File(attached, Document(url, sent.name))
    return File(attached, part.replace(url=url) if isinstance(part, Image) else Image(url))


def _text(sent: Attached) -> File:
    headers = Headers()
    headers["content-type"] = sent.media_type
    text, encoding = decode(sent.content, headers.get_content_charset())
    if "\0" in text:
        raise NotText(encoding, UNKNOWN_TYPE)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return _as_text(sent, text=text)


def _unreadable(sent: Attached, fault: str) -> File:
    """Return a file with a fault. If it is not refused, supposed text becomes a note and the rest is sent."""
    return _as_text(sent, fault) if is_text(sent.media_type) else File(sent, fault=fault)


def _as_text(sent: Attached, fault: str = "", text: str = "") -> File:
    if not is_text(sent.media_type):
        _, semicolon, parameters = sent.media_type.partition(";")
        sent = sent.replace(media_type=f"text/plain{semicolon}{parameters}")
    name = replace_lone_surrogates(sent.name)
    block = prompt.document_block(name, f"[This file {fault}.]" if fault else text)
    return File(sent.replace(type="document"), Text(block), fault)
