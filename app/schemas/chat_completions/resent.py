"""A cache of parsed histories, so that the messages which a client resends are not parsed again."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import xxhash
from cachetools import LRUCache
from msgspec import Raw

from app.schemas.chat_completions.messages import MessageReader
from app.services.chat.digests import ChainCache
from app.values.base import Value, dumps
from app.values.messages import Tool

_ENDS_TRIED = 48
"""How many messages a request may add to a cached history, for that history still to be found."""
_BYTES_A_MESSAGE = 700

_Key = tuple[str, bytes]
_fields = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Raw] | str | int | float | bool | None]).decode


class Beginning(Value):
    """The parsed form of a request's tools, and of its messages up to the last reply."""

    reader: MessageReader
    tools_digest: int = 0
    tools: tuple[Tool, ...] = ()
    chain_cache: ChainCache | None = None


class Abridged(Value):
    """A request's body, split into the cached part, `known`, and the bytes left to parse, `rest`."""

    rest: bytes
    known: Beginning
    has_known_tools: bool
    tools_digest: int
    ends: dict[int, _Key]
    """The cache keys of its longest beginnings, by their number of messages."""
    size: int


@dataclass
class _Kept:
    beginning: Beginning
    size: int


class Beginnings:
    """Remembers the beginning of each session's latest request."""

    def __init__(self, capacity: int, most_values: int) -> None:
        self._of_session: LRUCache[str, _Kept] = LRUCache(capacity, lambda kept: kept.size)
        self._by_key: WeakValueDictionary[_Key, _Kept] = WeakValueDictionary()
        self._most_values = most_values

    def abridge(self, tenant: str, raw: bytes) -> Abridged | None:
        """Take the cached part out of a body. Return None if it is irregular or near a limit."""
        if len(raw) > 2 * self._most_values and raw.count(b",") > self._most_values:
            return None
        try:
            fields: dict[str, Any] = _fields(raw)
        except (ValueError, RecursionError):
            return None
        if not isinstance(messages := fields.get("messages"), list):
            return None

        running, keys = xxhash.xxh3_128(), {}
        for message in messages[:-_ENDS_TRIED]:
            running.update(message)
        for count, message in enumerate(messages[-_ENDS_TRIED:], max(len(messages) - _ENDS_TRIED, 0) + 1):
            running.update(message)
            keys[count] = (tenant, running.digest())
        found = (self._by_key.get(keys[count]) for count in reversed(keys) if count < len(messages))
        known = next((kept.beginning for kept in found if kept), None) or Beginning(MessageReader())

        tools_digest = xxhash.xxh3_128_intdigest(dumps(fields.get("tools")))
        if has_known_tools := tools_digest == known.tools_digest:
            fields.pop("tools", None)
        rest = dumps(fields | {"messages": messages[known.reader.count :]})
        return Abridged(rest, known, has_known_tools, tools_digest, keys, len(raw))

    def keep(self, session_id: str, body: Abridged, beginning: Beginning) -> None:
        if (key := body.ends.get(count := beginning.reader.count)) is not None:
            self._by_key[key] = kept = _Kept(beginning, body.size + _BYTES_A_MESSAGE * count)
            if kept.size <= self._of_session.maxsize:
                self._of_session[session_id] = kept

    def forget(self, session_id: str) -> None:
        self._of_session.pop(session_id, None)
