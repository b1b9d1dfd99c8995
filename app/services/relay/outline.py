"""A request as the provider's cache sees it: four digests, and one for each message."""

from array import array
from collections.abc import Iterable, Sequence

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from app.services.relay.body import Body
from app.services.relay.items import Item, Items
from app.values.base import Value, dumps
from app.values.parity import Segment
from app.values.relay import Head

_SETTINGS = (
    *("cache_salt", "chat_template_kwargs", "output_config", "parallel_tool_calls", "prompt_cache_key"),
    *("reasoning", "reasoning_effort", "response_format", "speed", "text", "thinking", "tool_choice"),
    "verbosity",
)
"""The members that are part of a provider's cache key. Clients change others at every request."""

Slices = list[tuple[Raw, Item]]


class Outline(Value):
    body: Body
    head: Head
    tools: Slices
    system: Slices
    items: list[Item]
    """The messages after the system prompt."""
    messages: tuple[int, ...]
    """Their digests."""
    marker: str | None
    """The shortest lifetime that the request asks for; empty for the default, None with no marker."""

    def slices(self, segment: Segment) -> Slices:
        if segment is Segment.MESSAGES:
            history = self.body.history
            return list(zip(history[len(history) - len(self.items) :], self.items, strict=True))
        return self.tools if segment is Segment.TOOLS else self.system

    def replies(self, start: int = 0, end: int | None = None) -> bool:
        """Whether the model wrote any of these messages."""
        return any(item.role == "assistant" for item in self.items[start:end])


def outline(body: Body, items: Items) -> Outline:
    history = items.of(body.history)
    tools = list(zip(body.tools, items.of(body.tools), strict=True))
    system = list(zip(body.system, items.of(body.system), strict=True))
    markers = {item.marker for item in history} | {item.marker for _, item in tools + system}
    if body.value("cache_control") is not None:
        markers.add(body.text("cache_control", "ttl") or "")
    if lifetime := body.text("prompt_cache_options", "ttl"):
        markers = {lifetime}

    opening = leading(history)
    for raw, item in zip(body.history[:opening], history, strict=False):
        (tools if item.role == "tools" else system).append((raw, item))
    tools, system = ([pair for pair in pairs if pair[1].role != "ignored"] for pairs in (tools, system))
    head = Head(
        xxh3_64_intdigest(segment_text(body, Segment.MODEL)),
        combined(item.digest for _, item in tools),
        combined(item.digest for _, item in system),
        xxh3_64_intdigest(segment_text(body, Segment.SETTINGS)),
    )
    messages = history[opening:]
    marker = min((marker for marker in markers if marker is not None), key=_is_long, default=None)
    return Outline(body, head, tools, system, messages, tuple([item.digest for item in messages]), marker)


def leading(history: Sequence[Item]) -> int:
    """How many of the history's first messages belong to the system prompt or the tools."""
    for count, item in enumerate(history):
        if item.role not in ("system", "tools"):
            return count
    return len(history)


def segment_text(body: Body, segment: Segment) -> bytes:
    """The model's name or the settings, as they are compared."""
    if segment is Segment.MODEL:
        return dumps(body.value("model"))
    given = {name: body.value(name) for name in _SETTINGS if name in body.fields}
    return dumps({name: value for name, value in given.items() if value is not None})


def combined(digests: Iterable[int], seed: int = 0) -> int:
    """One digest of several. It has 63 bits, to fit a database's integer."""
    return xxh3_64_intdigest(array("Q", digests), seed) >> 1


def _is_long(marker: str) -> bool:
    return marker.endswith("h")
