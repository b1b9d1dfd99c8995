"""From the bytes that an editor saved to text that does not depend on the editor."""

import re

import chardet

GUESSED = "cp1252"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", GUESSED)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


class FileError(Exception):
    """What is wrong with a text, raised by code that does not know which file it came from."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


def decode(data: bytes) -> tuple[str, str]:
    """Return the normalised text and the encoding that it was read in."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False)
    # chardet names none for what starts like a binary format, and "BMW" starts like a bitmap.
    encoding = found["encoding"] or "utf-8"
    try:
        return normalise(data.decode(encoding)), encoding
    except UnicodeDecodeError:
        raise FileError(
            f"is binary or damaged: it is not {encoding.upper()} text. Save it as UTF-8."
        ) from None


def normalise(text: str) -> str:
    """Drop byte-order marks and trailing blanks, and end lines with LF. Lines keep their numbers."""
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip().removesuffix("\x1a").rstrip()  # DOS tools end a file with Ctrl-Z
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))  # many editors trim these on saving
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise FileError(
            f"is binary or damaged: it holds the control character U+{ord(control[0]):04X}.", line
        )
    return text


def without_leading_blank_lines(text: str) -> str:
    indent = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, indent) + 1 :]
