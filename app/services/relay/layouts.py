"""Splits a body into its members and messages, without scanning the messages that an earlier body had.

Nearly all of an agent's request is the one before it, and scanning that again would be the relay's largest
cost. The known messages are swapped for a placeholder, and the parser gets what is left. A client can forge
the digest that recognises them, so the caller must confirm that it has parsed each of them before.
"""

import re
import secrets
import threading
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat

import msgspec
from cachetools import LRUCache
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from app.settings import MIB
from app.values.base import Value

_LEAST_BYTES = 32 * 1024
"""A history that ends before this offset is scanned as fast as it would be recognised."""
_MOST_COPIED_BYTES = MIB
_MOST_MESSAGES = 1000
"""A longer history is scanned, since each recognised message takes 200 bytes more than a scanned one."""
_UNSETTLED = 3
"""So many messages at the end are not remembered, since clients move their cache markers among them."""
_REMEMBERED_BYTES = 8 * MIB
_BYTES_PER_LAYOUT = 600
_KEY_BYTES = 1024
_COMMA = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode


class Parts(Value):
    """A JSON object's members as they were written, and the elements of the one that holds the history."""

    fields: dict[str, Raw]
    history: list[Raw]
    copied: int = 0
    """The size of the copy that some of them point into. The others point into the body."""
    recognised: int = 0
    """How many messages at the start of the history were not scanned."""


class _Layout(Value):
    """Where a body had its messages: JSON values with only commas between them. It holds no text."""

    starts: "array[int]"
    ends: "array[int]"
    digest: int


def first_byte(raw: Raw) -> str:
    """Return a JSON value's first character, which tells its type."""
    return chr(memoryview(raw)[0])


def elements(member: Raw | None) -> list[Raw]:
    """Return the elements of an array. Null has none, and any other value is its own only element."""
    if member is None or (first := first_byte(member)) == "n":
        return []
    return _elements(member) if first == "[" else [member]


def scan(raw: bytes, name: str) -> Parts:
    """Split a JSON object whose history is the member `name`. Raises `msgspec.DecodeError` or ValueError."""
    fields = _members(raw)
    return Parts(fields, elements(fields.get(name)))


class Layouts:
    """Remembers where recent bodies had their messages. Threads may share it."""

    def __init__(self) -> None:
        self._known: LRUCache[int, _Layout] = LRUCache(
            _REMEMBERED_BYTES, lambda layout: _BYTES_PER_LAYOUT + 16 * len(layout.ends)
        )
        self._lock = threading.Lock()
        self._placeholder = b'"%b"' % secrets.token_hex(16).encode()
        """No client can write it, so it begins the parsed history only if the cut was made there."""

    def split(self, raw: bytes, name: str) -> Parts:
        """Return what `scan` would, provided that each `recognised` message is one JSON value."""
        layout = self._find(raw)
        if layout is None or (parts := self._around(layout, raw, name)) is None:
            layout, parts = None, scan(raw, name)
        if len(raw) > _LEAST_BYTES and _UNSETTLED < len(parts.history) <= _MOST_MESSAGES:
            self._remember(raw, parts.history[:-_UNSETTLED], layout)
        return parts

    def _find(self, raw: bytes) -> _Layout | None:
        """Return a layout whose messages this body has too, at the same place, and not much beside them."""
        for key in _keys(raw, len(raw)):
            with self._lock:
                layout = self._known.get(key)
            if layout and layout.digest == _digest(raw, start := layout.starts[0], end := layout.ends[-1]):
                return layout if len(raw) - (end - start) <= _MOST_COPIED_BYTES else None
        return None

    def _around(self, layout: _Layout, raw: bytes, name: str) -> Parts | None:
        """Scan what lies around the known messages. Return None unless they begin the history."""
        view, start, end = memoryview(raw), layout.starts[0], layout.ends[-1]
        if not all(map(_COMMA.fullmatch, repeat(raw), layout.ends, layout.starts[1:])):
            return None
        rest = b"".join((view[:start], self._placeholder, view[end:]))
        with suppress(ValueError, msgspec.DecodeError):
            parts = scan(rest, name)
            opening, found, closing = bytes(parts.fields.get(name, b"")).partition(self._placeholder)
            if found and opening.rstrip() == b"[":
                whole = Raw(view[start - len(opening) : end + len(closing)])
                known = [Raw(view[a:b]) for a, b in zip(layout.starts, layout.ends, strict=True)]
                return Parts(parts.fields | {name: whole}, known + parts.history[1:], len(rest), len(known))
        return None

    def _remember(self, raw: bytes, messages: list[Raw], known: _Layout | None) -> None:
        """Note where the messages lie. `known` has the first of them already."""
        starts, ends = (known.starts[:], known.ends[:]) if known else (array("Q"), array("Q"))
        for message in [memoryview(each) for each in messages[len(ends) :]]:
            if not ends:
                start = raw.find(message[:_KEY_BYTES])
            elif comma := _COMMA.match(raw, ends[-1]):
                start = comma.end()
            else:
                return
            if not raw.startswith(message, start):  # the first message's text occurs elsewhere too
                return
            starts.append(start)
            ends.append(start + len(message))
        if (key := next(_keys(raw, ends[-1]), None)) is not None:
            layout = _Layout(starts, ends, _digest(raw, starts[0], ends[-1]))
            with self._lock:
                self._known[key] = layout


def _keys(raw: bytes, end: int) -> Iterator[int]:
    """Yield a digest of the bytes just before each power of two up to `end`, from the last one back.

    A layout is kept under its first key, which is among the keys of any longer body that begins alike.
    """
    for power in range(end.bit_length() - 1, _LEAST_BYTES.bit_length() - 2, -1):
        yield xxh3_64_intdigest(raw[2**power - _KEY_BYTES : 2**power], power)


def _digest(raw: bytes, start: int, end: int) -> int:
    return xxh3_64_intdigest(memoryview(raw)[start:end])
