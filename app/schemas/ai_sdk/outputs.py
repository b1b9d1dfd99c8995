"""Converts between the JSON value that a page's tool returns and the text that the model reads."""

from typing import Any

from app.values.base import dumps_text, loads
from app.values.nesting import excess

_MOST_DEPTH = 128
_MOST_VALUES = 65_536


def as_text(output: Any) -> str:
    """Write a value as JSON. A string stays as it is, unless `as_value` would take it for another value."""
    return output if isinstance(output, str) and as_value(output) is output else dumps_text(output)


def as_value(text: str) -> Any:
    """Return the value that the text spells in JSON. Other text, and JSON too large to parse, stays text."""
    if excess(text.encode(), _MOST_DEPTH, _MOST_VALUES):
        return text
    try:
        return loads(text)
    except ValueError:
        return text
