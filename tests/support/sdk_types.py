"""Reads a body with the request types of a vendor's SDK."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

_adapter = cache(TypeAdapter)


def read_as(sdk_type, body):
    """Unknown keys are dropped, so only a body that has none comes back equal."""

    def consumed(value):
        if isinstance(value, dict):
            return {key: consumed(item) for key, item in value.items()}
        return [consumed(item) for item in value] if isinstance(value, list | Iterator) else value

    return consumed(_adapter(sdk_type).validate_python(body))
