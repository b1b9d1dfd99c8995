"""Splits a request's body into slices, which point into its bytes and are not parsed."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from app.services.relay.paths import Protocol
from app.values.base import Value, dumps, loads

MAX_SLICES = 20_000
"""A longer history is forwarded unobserved, since reading it would hold up other requests."""
_TRIGGER_BYTES = 200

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
    watchable: bool = True
    """If not, it is read only to check what it names, and is neither repaired nor compared."""
    weight: int = 0
    """How much work it is to read, in bytes that were never seen before."""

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

    @property
    def asks_for_compaction(self) -> bool:
        """Claude is asked with a member of the request, and GPT with a last item."""
        if self.protocol == "messages":
            return bool(self.value("compaction"))
        last = self.history[-1] if self.history and len(self.history[-1]) < _TRIGGER_BYTES else b""
        return b'"compaction_trigger"' in bytes(last) and b'"role"' not in bytes(last)

    def others(self) -> Iterator[Raw]:
        """The members that are not split into slices."""
        return (raw for name, raw in self.fields.items() if name not in _LISTS[self.protocol] or not name)


def split(protocol: Protocol, raw: bytes) -> Body | None:
    """None if it is not a JSON object."""
    if (body := _split(protocol, raw)) is not None:
        return body
    # Half of a surrogate pair stops the parser. With other characters in their place, the rest can be read.
    mended = raw.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue")
    body = None if mended is raw else _split(protocol, mended)
    return body and body.replace(watchable=False)


def _split(protocol: Protocol, raw: bytes) -> Body | None:
    try:
        fields = _fields(raw)
        tools, system, history = (_listed(fields.get(name) if name else None) for name in _LISTS[protocol])
    except (ValueError, msgspec.DecodeError):
        return None
    if protocol == "responses" and history and _is_string(fields["input"]):  # short for one user message
        history = [Raw(dumps({"role": "user", "content": history[0]}))]
    slices = sum(map(len, (fields, tools, system, history)))
    return Body(protocol, fields, tools, system, history, watchable=slices <= MAX_SLICES)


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
