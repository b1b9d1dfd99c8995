"""Measures how deep JSON is nested and how many values it has, before parsing multiplies its size."""

import sys
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress
from operator import countOf
from typing import Literal

from app.errors import Invalid, Problem

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}",'))
_SQUARED = bytes.maketrans(b"{}", b"[]")
_STEPS = bytes.maketrans(b"[],", b"\x01\xff\x00")
_COMMAS = bytes.maketrans(b"[],", b"\x00\x00\x01")
_CHUNK = 64 * 1024


def check_nesting(data: bytes, most_depth: int, most_values: int, *, above: int = 0) -> None:
    """Refuse JSON that is too deep or has too many values. `above` counts the levels around a piece."""
    match excess(data, most_depth - above, most_values):
        case "depth":
            raise too_deep(most_depth)
        case "values":
            detail = f"The body's JSON has more than the limit of {most_values} values."
            raise Problem(413, "too_many_values", detail)


def check_embedded(texts: Iterable[str], most_values: int, what: str) -> None:
    """Refuse JSON that a body holds as text, such as calls' arguments, if together it has too many values."""
    chunks = (structure for text in texts for structure in _structure(text.encode()))
    if any(total > most_values for total in accumulate(len(each) - each.count(b"]") for each in chunks)):
        raise Problem(413, "too_many_values", f"{what} have more than the limit of {most_values} values.")


def check_length(field: str, array: bytes, most: int) -> None:
    """Refuse a JSON array that has more than `most` items, in constant memory."""
    if array.count(b",") < most:
        return
    depth, items = 0, 1
    for structure in _structure(array):
        depths = accumulate(memoryview(structure.translate(_STEPS)).cast("b"), initial=depth)
        items += countOf(compress(depths, structure.translate(_COMMAS)), 1)
        depth += structure.count(b"[") - structure.count(b"]")
        if items > most:
            raise Invalid(
                f"too_many_{field}", f"{field}: there are more than the limit of {most}.", param=field
            )


def too_deep(most_depth: int) -> Invalid:
    return Invalid("json_too_deep", f"The body's JSON is nested deeper than the limit of {most_depth}.")


def excess(data: bytes, most_depth: int, most_values: int = sys.maxsize) -> Literal["depth", "values"] | None:
    """Return the limit that the JSON exceeds, in constant memory. Broken JSON counts up to its fault."""
    if len(data) <= most_values and data.count(b"{") + data.count(b"[") <= most_depth:
        return None
    depth, values = 0, 0
    for structure in _structure(data):
        brackets, position = structure.replace(b",", b""), 0
        while position < len(brackets):
            # A stretch too short to pass the limit even if it only opens is counted, not walked.
            stretch = brackets[position : position + max(most_depth - depth, 1)]
            position += len(stretch)
            depth += 2 * stretch.count(b"[") - len(stretch)
            if depth > most_depth:
                return "depth"
        if (values := values + len(structure) - brackets.count(b"]")) > most_values:
            return "values"
    return None


def _structure(data: bytes) -> Iterator[bytes]:
    """Yield the commas and brackets outside strings, a chunk at a time, with braces written as brackets."""
    start, in_string = 0, False
    while start < len(data):
        chunk = data[start : start + _CHUNK]
        start += _CHUNK
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"")
            start += chunk.endswith(b"\\")  # what it escapes opens the next chunk
            chunk = chunk.replace(b'\\"', b"")
        pieces = chunk.translate(_SQUARED, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        yield b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
