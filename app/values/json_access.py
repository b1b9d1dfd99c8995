"""Reads parsed JSON that comes from outside, in which any value may be missing or of the wrong type."""

from typing import Any


def member(value: Any, *path: str) -> Any:
    """Return the value at a path of keys, or None if the path leads nowhere."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_array(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
