"""The base of every value, and the JSON that values are stored and sent as."""

import json
import secrets
from typing import Any, Self, dataclass_transform

import msgspec

dumps = msgspec.json.Encoder().encode


@dataclass_transform(frozen_default=True)
class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stored values leave their defaults out, so a released field keeps its name and its default."""

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def sendable(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def loads(data: bytes | str) -> Any:
    """Parse JSON from outside, repairing lone surrogates. Raises ValueError on anything else, NaN too."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        repaired = sendable(json.dumps(json.loads(data), ensure_ascii=False, allow_nan=False))
        return json.loads(repaired)
