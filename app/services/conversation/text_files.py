"""Attached text files reach the model as text, which every model can read. Pure functions."""

import codecs
import re
from email.message import Message as Headers

import chardet

from app.values.attachments import content_of, is_text, media_type_of
from app.values.base import dumps_text, replace_lone_surrogates
from app.values.messages import Block, Document, Message, Part, Text, ToolResult

_CLOSING_TAG = re.compile(r"<(?=/document)", re.IGNORECASE)
_GUESSED = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp932", "cp949", "gb18030")
"""What Windows saves. Among more, a short file is often guessed wrong."""
_CHARSETS = ("utf", "ascii", "iso", "cp", "mac", "koi", "shift", "euc", "gb", "big5", "tis")
"""Python also has codecs that are no character sets, and one of them takes quadratic time."""


def text_of(url: str) -> str:
    """The text in a data URL. Raises ValueError, with words that follow the file's name, if it holds none."""
    content, headers = content_of(url), Headers()
    headers["content-type"] = media_type_of(url)
    encoding = headers.get_content_charset() or _encoding_of(content)
    try:
        if not codecs.lookup(encoding).name.startswith(_CHARSETS):
            raise LookupError
        text = content.decode(encoding)
    except (LookupError, ValueError):
        raise ValueError(f"cannot be read as {encoding} text; save the file as UTF-8") from None
    if "\0" in text:
        raise ValueError("holds binary data, and is neither a PDF nor a text file")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def readable(part: Part) -> Part:
    """A text file as text under its name, and any other part as it is."""
    if not isinstance(part, Document) or not is_text(media_type_of(part.url)):
        return part
    try:
        text = text_of(part.url)
    except ValueError as fault:
        text = f"[This file {fault}.]"
    name = f" name={dumps_text(replace_lone_surrogates(part.name))}" if part.name else ""
    return Text(_CLOSING_TAG.sub("&lt;", f"<document{name}>\n{text}") + "\n</document>")


def with_files_read(message: Message) -> Message:
    def read(block: Block) -> Block:
        if isinstance(block, ToolResult) and not isinstance(block.content, str):
            return block.replace(content=tuple(map(readable, block.content)))
        return readable(block) if isinstance(block, Document) else block

    return message.replace(blocks=tuple(map(read, message.blocks)))


def _encoding_of(content: bytes) -> str:
    """Valid UTF-8 needs no guess, and chardet reads only the start of a large file."""
    if b"\0" not in content and content.decode(errors="ignore").encode() == content:
        return "utf-8"
    return chardet.detect(content, include_encodings=_GUESSED, compat_names=False)["encoding"] or "utf-8"
