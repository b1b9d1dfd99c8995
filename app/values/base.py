"""The base of every value, and the JSON that values are stored and sent as."""

import json
import secrets
import time
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

import msgspec

_DIGITS = "0123456789abcdefghijklmnopqrstuv"

Clock = Callable[[], float]

dumps = msgspec.json.Encoder().encode


def dumps_text(value: object) -> str:
    return dumps(value).decode()


@dataclass_transform(frozen_default=True)
class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stored values leave their defaults out, so a released field keeps its name and its default."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def new_id(kind: str) -> str:
    """Ids sort by age, which orders lists and keeps index writes together. They are no secrets.

    A turn stores some eighteen of them, so they are short: microseconds and 44 random bits, in base 32.
    """
    number = (time.time_ns() // 1000 % 2**56) << 44 | secrets.randbits(44)
    return f"{kind}_{''.join([_DIGITS[number >> shift & 31] for shift in range(95, -1, -5)])}"


def replace_lone_surrogates(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def loads(data: bytes | str) -> Any:
    """Parse JSON from outside, repairing lone surrogates. Raises ValueError on anything else, NaN too."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        repaired = replace_lone_surrogates(json.dumps(json.loads(data), ensure_ascii=False, allow_nan=False))
        return json.loads(repaired)
