"""Turns bytes into text, for every file that a person may have saved."""

import codecs
import re
from typing import NamedTuple

import chardet

UNKNOWN_TYPE = "application/octet-stream"
_DETECTED = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{number}" for number in (*range(1250, 1258), 850, 852, 866, 874, 932, 949)),
    *("gb18030", "big5hkscs", "euc_jis_2004", "iso8859-2", "koi8-r", "mac-roman"),
)
_FAVOURED = {"cp1252": 1.08}
"""Windows-1252 wins a near tie. English with one sign such as `£` scores alike in every Western code page."""
_CHARSETS = ("utf", "ascii", "iso", "cp", "mac", "koi", "shift", "euc", "gb", "big5", "tis")
"""Python also has codecs that are no character sets, and one of them takes quadratic time."""
_CONTROL = re.compile(r"[\x00-\x06]")
_CONFIDENT = 0.15


class Decoded(NamedTuple):
    text: str
    encoding: str


class NotText(Exception):
    """The bytes cannot be read in `encoding`. `binary_type` is what they look like, if they are binary."""

    def __init__(self, encoding: str, binary_type: str | None = None) -> None:
        self.encoding, self.binary_type = encoding, binary_type


class UnclearEncoding(Exception):
    """The bytes are too few to tell their code page, and the likely ones read them differently."""

    cause = "is not UTF-8, and its text does not show which encoding it has"


def decode(data: bytes, charset: str | None = None) -> Decoded:
    """Read bytes in `charset`, or else as chardet detects. Raises `NotText` or `UnclearEncoding`."""
    binary_type, is_weak = None, False
    if not charset:
        ranked = chardet.detect_all(
            data,
            ignore_threshold=True,
            max_bytes=len(data) + 1,
            include_encodings=_DETECTED,
            compat_names=False,
        )
        found = max(ranked, key=lambda guess: guess["confidence"] * _FAVOURED.get(guess["encoding"] or "", 1))
        # chardet names no encoding for what starts like a binary format, and "BMW" starts like a bitmap.
        charset, is_weak = found["encoding"] or "utf-8", found["confidence"] < _CONFIDENT
        binary_type = None if found["encoding"] else found["mime_type"]
    try:
        if not codecs.lookup(charset).name.startswith(_CHARSETS):
            raise NotText(charset)
        text = data.decode(charset)
    except (LookupError, ValueError):
        raise NotText(charset, binary_type) from None
    if binary_type not in (None, UNKNOWN_TYPE) and _CONTROL.search(text, 0, 1024):
        raise NotText(charset, binary_type)
    if is_weak and text != data.decode("cp1252", "replace"):
        raise UnclearEncoding
    return Decoded(text, charset)
