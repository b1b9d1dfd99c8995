"""The base of every value, and the JSON that values are stored and sent as."""

import hashlib
import json
import random
import time
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

import msgspec

_random = random.Random()
"""The source of ids' random bits. A system call for each id would make threads switch."""
_DIGITS = "0123456789abcdefghijklmnopqrstuv"

Clock = Callable[[], float]

dumps = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def dumps_text(value: object) -> str:
    return dumps(value).decode()


@dataclass_transform(frozen_default=True)
class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable record. Its JSON omits defaults, so a released field must keep its name and default."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def new_id(kind: str) -> str:
    """Return a new id. Ids sort by age, which orders lists and keeps index writes together.

    They are no secrets. A turn stores some eighteen, so they are short: microseconds and 44 random bits, in
    base 32.
    """
    number = (time.time_ns() // 1000 % 2**56) << 44 | _random.getrandbits(44)
    return f"{kind}_{''.join([_DIGITS[number >> shift & 31] for shift in range(95, -1, -5)])}"


def is_older(one: str, other: str) -> bool:
    """Tell whether the id `one` was made before `other`, which may be of another kind."""
    return one.partition("_")[2] < other.partition("_")[2]


def replace_lone_surrogates(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def parse_json(data: bytes | str, *, forgiving: bool = False) -> tuple[Any, bool]:
    """Parse JSON from outside, and say whether it was irregular: then its strings may hold lone surrogates.

    `forgiving` reads NaN as null and replaces bytes that are not UTF-8. Raises ValueError.
    """
    try:
        return _decode(data), False
    except (msgspec.DecodeError, UnicodeError):
        text = data.decode(errors="replace") if forgiving and isinstance(data, bytes) else data
        return json.loads(text, parse_constant=(lambda _: None) if forgiving else None), True


def loads(data: bytes | str) -> Any:
    """Parse JSON from outside, repairing lone surrogates. Raises ValueError on anything else, NaN too."""
    value, irregular = parse_json(data)
    if irregular:
        return json.loads(replace_lone_surrogates(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    return value


def digest_of(content: bytes) -> str:
    """Return the first 128 bits of the content's SHA-256. Stored ids depend on it."""
    return hashlib.sha256(content).hexdigest()[:32]


def digest(value: object) -> str:
    """Return a short digest of the value's JSON."""
    return digest_of(dumps(value))
