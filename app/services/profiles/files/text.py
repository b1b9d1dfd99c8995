"""From the bytes that an editor saved to text that does not depend on the editor."""

import codecs
import re

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
GUESSED = "windows-1252"


class FileError(Exception):
    """What is wrong with a text, raised by code that does not know which file it came from."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


def decode(data: bytes) -> tuple[str, str]:
    """Return the normalised text and the encoding that it was read in."""
    encodings = _encodings(data)
    for encoding in encodings:
        try:
            return normalise(data.decode(encoding)), encoding
        except UnicodeDecodeError:
            continue
    raise FileError(
        f"is binary or damaged: it is not {' or '.join(encodings).upper()} text. Save it as UTF-8."
    )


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


def _encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return (encoding,)
    if b"\0" in data:
        unmarked = max("utf-16-le", "utf-16-be", key=lambda encoding: _likeness(data, encoding))
        # Almost any bytes decode as UTF-16, so a stray NUL must not turn a file into ideographs.
        blanks, ascii_share = _likeness(data, unmarked)
        nuls = data.count(b"\0")
        stray = nuls == 1 and "\ufffd" not in data.decode("utf-8", "replace")
        if ascii_share > 0.5 or (blanks > nuls / 4 and not stray):
            return (unmarked,)
    return "utf-8", GUESSED


def _likeness(data: bytes, encoding: str) -> tuple[int, float]:
    """Every script's text has blanks or ASCII, and the wrong byte order hides both."""
    text = data.decode(encoding, "replace")
    return sum(map(text.count, " \r\n")), len(text.encode("ascii", "ignore")) / len(text)
