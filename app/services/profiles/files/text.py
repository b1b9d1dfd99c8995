"""Turns the bytes that an editor saved into text that does not depend on the editor."""

import re

from app.values import text as texts

CONFIRMED = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
"""The encodings that a file's own bytes confirm. Any other is a guess."""
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


class FileError(Exception):
    """What is wrong with a text, raised by code that does not know which file it came from."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


class BinaryFile(FileError):
    """The file does not hold text."""


def decode(data: bytes) -> tuple[str, str]:
    """Return the normalised text and the encoding that it was read in."""
    try:
        text, encoding = texts.decode(data)
    except texts.UnclearEncoding as error:
        raise FileError(f"{error.cause}. Save it as UTF-8.") from None
    except texts.NotText as error:
        cause = f"is binary or damaged: it is not {error.encoding.upper()} text. Save it as UTF-8."
        raise BinaryFile(cause) from None
    return normalise(text), encoding


def guess_notice(text: str, *, may_be_secret: bool) -> str:
    """Word the warning about a guessed encoding. It quotes the first place where the guess matters."""
    found = _NOT_ASCII.search(text)
    start, end = found.span() if found else (0, 0)
    number = text.count("\n", 0, start) + 1
    before, after = text[max(start - 40, 0) : start], text[start : start + 80]
    shown = after[: end - start] if may_be_secret else before.rpartition("\n")[2] + after.partition("\n")[0]
    sample = f" Line {number} was read as {shown!r}." if shown else ""
    return f"is not UTF-8, so its encoding was guessed.{sample} Save it as UTF-8."


def normalise(text: str) -> str:
    """Drop byte-order marks and trailing blanks, and end lines with LF. Lines keep their numbers."""
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip().removesuffix("\x1a").rstrip()  # DOS tools end a file with Ctrl-Z
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))  # many editors trim these on saving
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise BinaryFile(
            f"is binary or damaged: it holds the control character U+{ord(control[0]):04X}.", line
        )
    return text


def without_leading_blank_lines(text: str) -> str:
    indent = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, indent) + 1 :]
