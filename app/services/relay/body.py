"""A relayed request's body, as every step after parsing uses it."""

from typing import Any

import msgspec
from msgspec import Raw

from app.services.relay.items import ItemCache, Slice
from app.services.relay.layouts import first_byte
from app.services.relay.paths import Protocol
from app.services.relay.references import parse_leniently
from app.values.base import Value
from app.values.json_access import member

LISTS: dict[Protocol, tuple[str, str | None, str]] = {
    "messages": ("tools", "system", "messages"),
    "responses": ("tools", "instructions", "input"),
    "chat": ("tools", None, "messages"),
}
"""The members that hold the tools, the system prompt and the history in each protocol."""
_TRIGGER_BYTES = 200
_KEPT_VALUE_BYTES = 1024
"""A larger member is not kept parsed, since a body stays in memory and is counted there by its bytes."""
_PARSED_GROWTH = 32
"""A small member that is kept parsed takes up to this many times its bytes."""
_BYTES_PER_SLICE = 500


class Body(Value):
    """A JSON object, split into slices that point into its bytes. Each slice comes with its item."""

    protocol: Protocol
    fields: dict[str, Raw]
    """Every top-level member, as the client wrote it."""
    tools: list[Slice]
    system: list[Slice]
    """The blocks of a system prompt that stands apart from the history. A string is one block."""
    history: list[Slice]
    cache: ItemCache
    """Where the items came from. A repair reads the slices that it makes through it."""
    weight: int
    """How much work a step on this body can be, in bytes that were never seen before."""
    unread: list[Raw] | None = None
    """The tools and messages of a body that is too long or too damaged to watch. Its lists are empty."""
    copied: int = 0
    """The size of a copy of part of the request, which some of the members and slices point into."""
    _values: dict[str, Any] = msgspec.field(default_factory=dict)

    def value(self, name: str, *path: str) -> Any:
        """Return a member parsed, or what lies at `path` inside it; None if there is nothing."""
        if (raw := self.fields.get(name)) is None:
            return None
        found = self._values[name] if name in self._values else parse_leniently(raw)
        if len(raw) <= _KEPT_VALUE_BYTES:
            self._values[name] = found
        return member(found, *path)

    def text(self, name: str, *path: str) -> str | None:
        """Return what `value` gives if that is a string with something in it, and otherwise None."""
        found = self.value(name, *path)
        return found if found and isinstance(found, str) else None

    @property
    def overhead(self) -> int:
        """An upper estimate of the memory that it and its outline take, beside the bytes of the request."""
        weights = [part.item.weight for part in self.tools + self.system + self.history]
        small = sum([size for size in map(len, self.fields.values()) if size <= _KEPT_VALUE_BYTES])
        return self.copied + _BYTES_PER_SLICE * (sum(weights) + len(self.fields)) + _PARSED_GROWTH * small

    @property
    def watchable(self) -> bool:
        """Whether it can be repaired and compared. Any other body is only checked for what it names."""
        return self.unread is None

    @property
    def messages_start(self) -> int:
        """The index at which the history's opening system text and lists of tools end."""
        for at, message in enumerate(self.history):
            if message.item.role not in ("system", "tools"):
                return at
        return len(self.history)

    @property
    def previous_response(self) -> str | None:
        """The id of the reply that this request goes on from, if the provider holds the history."""
        return self.text("previous_response_id") or self.text("thread", "previous_message_id")

    @property
    def stateful(self) -> bool:
        """Whether the provider holds the history, so that `history` has only what is new."""
        return bool(self.previous_response or self.value("conversation"))

    @property
    def is_stored(self) -> bool:
        """Whether a later request could go on from this one's reply by its id."""
        return "thread" in self.fields or (self.protocol == "responses" and self.value("store") is not False)

    @property
    def asks_for_compaction(self) -> bool:
        """Whether the request asks the provider to compact, by `compaction` or a `compaction_trigger`."""
        if self.protocol == "messages":
            return bool(self.value("compaction"))
        last = self.history[-1].raw if self.history else b""
        text = bytes(last) if len(last) < _TRIGGER_BYTES else b""
        return b'"compaction_trigger"' in text and b'"role"' not in text

    def members(self, original: "Body") -> dict[str, object]:
        """Return a repaired body's members for encoding. What no repair touched keeps the client's bytes."""
        members: dict[str, object] = dict(self.fields)
        for name, new, old in zip(
            LISTS[self.protocol],
            (self.tools, self.system, self.history),
            (original.tools, original.system, original.history),
            strict=True,
        ):
            if name is None or new is old:
                continue
            if not new:
                members.pop(name, None)
            else:
                members[name] = new[0].raw if first_byte(new[0].raw) == '"' else [part.raw for part in new]
        return members
