"""Splits a request's body into slices, which point into its bytes and are not parsed."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from app.services.relay.paths import Protocol
from app.values.base import Value, dumps, loads

MAX_SLICES = 20_000
"""A longer history is forwarded unobserved, since reading it would hold up other requests."""

_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode
_LISTS: dict[Protocol, tuple[str, str, str]] = {
    "messages": ("tools", "system", "messages"),
    "responses": ("tools", "instructions", "input"),
    "chat": ("tools", "", "messages"),
}


class Body(Value):
    protocol: Protocol
    fields: dict[str, Raw]
    """Every top-level member, as the client wrote it."""
    tools: list[Raw]
    system: list[Raw]
    """The blocks of a system prompt that stands apart from the history. A string is one block."""
    history: list[Raw]

    def value(self, name: str, *path: str) -> Any:
        """A small member, parsed; None if it is absent."""
        try:
            found = loads(bytes(self.fields[name])) if name in self.fields else None
        except ValueError:
            return None
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def text(self, name: str, *path: str) -> str | None:
        found = self.value(name, *path)
        return found if found and isinstance(found, str) else None

    @property
    def previous_response(self) -> str | None:
        """The reply that this request goes on from, if the provider holds the history."""
        return self.text("previous_response_id") or self.text("thread", "previous_message_id")

    @property
    def stateful(self) -> bool:
        """Whether `history` holds only what is new."""
        return bool(self.previous_response or self.value("conversation"))

    @property
    def is_stored(self) -> bool:
        """Whether a later request could go on from this one's reply by its id."""
        return "thread" in self.fields or (self.protocol == "responses" and self.value("store") is not False)

    def others(self) -> Iterator[Raw]:
        """The members that are not split into slices."""
        return (raw for name, raw in self.fields.items() if name not in _LISTS[self.protocol] or not name)


def split(protocol: Protocol, raw: bytes) -> Body | None:
    """None if it is not a JSON object."""
    try:
        fields = _fields(raw)
        tools, system, history = (_listed(fields.get(name) if name else None) for name in _LISTS[protocol])
    except (ValueError, msgspec.DecodeError):
        return None
    if protocol == "responses" and history and _is_string(fields["input"]):  # short for one user message
        history = [Raw(dumps({"role": "user", "content": history[0]}))]
    return Body(protocol, fields, tools, system, history)


def join(changed: Body, original: Body) -> bytes:
    """The bytes of a repaired body. Whatever no repair touched stays as the client wrote it."""
    fields: dict[str, object] = dict(changed.fields)
    lists = zip(
        _LISTS[changed.protocol],
        (changed.tools, changed.system, changed.history),
        (original.tools, original.system, original.history),
        strict=True,
    )
    for name, new, old in lists:
        if new is old:
            continue
        if not new:
            fields.pop(name, None)
        else:
            fields[name] = new[0] if _is_string(new[0]) else new
    return dumps(fields)


def _is_string(raw: Raw) -> bool:
    return _first_byte(raw) == '"'


def _listed(raw: Raw | None) -> list[Raw]:
    if raw is None or _first_byte(raw) == "n":
        return []
    return _elements(raw) if _first_byte(raw) == "[" else [raw]


def _first_byte(raw: Raw) -> str:
    """It tells which type of JSON value follows."""
    return chr(memoryview(raw)[0])
