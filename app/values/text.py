"""From bytes to text, for every file that a person may have saved."""

import re
from typing import NamedTuple

import chardet

UNKNOWN_TYPE = "application/octet-stream"
_WESTERN = "cp1252"
_CODE_PAGES = (
    *(f"cp{number}" for number in (*range(1250, 1258), 850, 852, 866, 874, 932, 949)),
    *("gb18030", "big5hkscs", "euc_jis_2004", "iso8859-2", "koi8-r", "mac-roman"),
)
"""The encodings from before Unicode that are still met. Among more, a short file is often guessed wrong."""
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CONTROL = re.compile(r"[\x00-\x06]")
_CONFIDENT = 0.15
_CLOSE = 0.9


class Decoded(NamedTuple):
    text: str
    encoding: str
    is_sure: bool = True
    """False if the bytes are too few to tell their code page, which is then taken to be Windows-1252."""


class NotText(Exception):
    """Bytes that cannot be read in `encoding`. `media_type` is what they look like, if they are binary."""

    def __init__(self, encoding: str, media_type: str | None = None) -> None:
        self.encoding, self.media_type = encoding, media_type


def decode(data: bytes) -> Decoded:
    """Read bytes as Unicode or in a code page. Raises `NotText`."""
    best, *others = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data) + 1,
        include_encodings=(*_UNICODE, *_CODE_PAGES),
        compat_names=False,
    )
    # chardet names none for what starts like a binary format, and "BMW" starts like a bitmap.
    encoding, binary = best["encoding"] or "utf-8", None if best["encoding"] else best["mime_type"]
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise NotText(encoding, binary) from None
    if binary not in (None, UNKNOWN_TYPE) and _CONTROL.search(text, 0, 1024):
        raise NotText(encoding, binary)
    is_confident = best["confidence"] >= _CONFIDENT
    if encoding in _UNICODE:
        return Decoded(text, encoding, is_confident)
    # A weak guess counts only if the commonest code page, and any of Windows' that came close, read the same.
    if (western := data.decode(_WESTERN, "replace")) != text:
        return Decoded(text, encoding) if is_confident else Decoded(western, _WESTERN, is_sure=False)
    close = {str(each["encoding"]) for each in others if each["confidence"] >= _CLOSE * best["confidence"]}
    rivals = (data.decode(name, "replace") for name in close if name.startswith("cp125"))
    return Decoded(text, _WESTERN, is_confident or all(rival == text for rival in rivals))
