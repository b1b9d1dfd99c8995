"""Digests a tool, a system block or a message, leaving out what providers ignore."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from app.providers.pings import ServerTools, added_by, as_tool
from app.services.relay.layouts import Layouts
from app.services.relay.references import References, in_slice, parse_leniently
from app.values.base import Value, dumps, loads
from app.values.clock import split_clock
from app.values.json_access import as_array, as_object
from app.values.messages import IMAGE_TOKENS, estimate_tokens
from app.values.tool_definitions import normalised

T = TypeVar("T")
Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool", "tools", "ignored"]

MARKERS = ("cache_control", "prompt_cache_breakpoint")
NESTED = ("content", "output")
"""The members of a message or block that hold further blocks."""

_BILLING_LINE = "x-anthropic-billing-header:"
_TEXTS = ("text", "input_text", "output_text")
_DOCUMENTS = ("document", "file", "input_file")
_ATTACHMENTS = ("image", "image_url", "input_image", "input_audio", *_DOCUMENTS)
_REMEMBERED = 50_000
_REMEMBERED_TOOL_BYTES = 4 * 1024 * 1024
_NAME_BYTES = 100
MAX_CLOCK_DIGITS = 250_000
MAX_CLOCK_BYTES = 32 * 1024 * 1024
"""A system prompt past either of these is not searched for times, which would hold up other requests."""
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_LONG_BYTES = 64 * 1024
_decode = msgspec.json.Decoder().decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_blocks = msgspec.json.Decoder(list[Raw]).decode


class Item(Value, gc=False):
    """What the relay needs to know of a tool, a system block or a message. It holds none of its text."""

    digest: int
    size: int
    role: Role
    """`tools` is a list of tools inside the history, and `tool` a tool's result."""
    marker: str | None = None
    """The lifetime that its last cache marker asks for, such as "1h"; empty for the default."""
    reply: int | None = None
    """For a message that the model wrote, its `reply_digest`."""
    digits: int = 0
    """The number of digits in it if it is system text. It bounds the search for a clock."""
    compaction: bool = False
    """Whether it is, or holds, a provider's own compaction item."""
    as_tool: ServerTools = ServerTools.NEVER
    """If it is one of the request's tools, when the provider would run it."""
    adds_tools: ServerTools = ServerTools.NEVER
    """The same for the tools that it defines, if it is an entry of the history."""
    references: References | None = None
    weight: int = 1
    """How much memory it takes, in plain items. It grows with the ids that it holds."""
    billing_line: int = 0
    """A digest of the billing line that opens it, which `digest` leaves out; 0 if there is none."""
    tokens: int = 0
    """Its estimated tokens. An image or a file counts as one image, and not as its base64 text."""
    document_bytes: int = 0
    """The size of the documents in it, which may hold far more tokens than an image."""


class Slice(Value, gc=False):
    """One tool, system block or message of a body: its bytes, and what was read from them."""

    raw: Raw
    item: Item


class Clock(Value, gc=False):
    """The lines with a time of day in a part of a system prompt."""

    rest: int
    """A digest of the text without them."""
    size: int
    before: tuple[tuple[int, int], ...]
    """The digest and the size of the text before the first of them, and of that before the last."""


def _key(raw: Raw) -> int:
    """Return Python's keyed hash of a slice. Permissions rest on it, and a client can make XXH3 collide."""
    return hash(bytes(raw))


class _Memo(Generic[T]):
    """Remembers what `read` made of recent slices. Threads may share it: a race only reads one twice."""

    def __init__(self, read: Callable[[Raw], T], capacity: int, weigh: Callable[[T], int]) -> None:
        self.recent: dict[int, T] = {}
        self._older: dict[int, T] = {}
        self._read, self._capacity, self._weigh, self._weight = read, capacity, weigh, 0

    def get(self, raw: Raw) -> T:
        if (found := self.recent.get(key := _key(raw))) is None:
            if (found := self._older.get(key)) is None:
                found = self._read(raw)
            if self._weight >= self._capacity:
                self._older, self.recent, self._weight = self.recent, {}, 0
            if (weight := self._weigh(found)) <= self._capacity:
                self.recent[key] = found
                self._weight += weight
        return found


class ItemCache:
    """What was read from recent slices, by a digest of their bytes. Most of a request repeats the last."""

    def __init__(self) -> None:
        self.layouts = Layouts()
        self._items = _Memo(_item, _REMEMBERED, lambda item: item.weight)
        self._clocks = _Memo(_clock, _REMEMBERED, lambda _: 1)
        self._normalised = _Memo(_normalised, _REMEMBERED_TOOL_BYTES, lambda data: len(data) + _NAME_BYTES)

    def look_up(self, raws: Sequence[Raw]) -> list[Item | None]:
        """Return the item of each slice that was read recently, and None for the others."""
        return list(map(self._items.recent.get, map(_key, raws)))

    def read(self, raw: Raw) -> Slice:
        """Parse one tool, system block or message, unless an earlier request had the same bytes."""
        return Slice(raw, self._items.get(raw))

    def encode(self, value: object) -> Slice:
        """Return the slice for a value that a repair has made."""
        return self.read(Raw(dumps(value)))

    def clocks(self, prompt: Sequence[Slice]) -> list[Clock | None]:
        """Find the lines with a time of day in each slice of a system prompt."""
        digits, size = sum(part.item.digits for part in prompt), sum(part.item.size for part in prompt)
        searched = digits <= MAX_CLOCK_DIGITS and size <= MAX_CLOCK_BYTES
        return [(searched and part.item.digits and self._clocks.get(part.raw)) or None for part in prompt]

    def normalised(self, tool: Slice) -> Slice:
        """Return a tool's definition in its normal form, or the slice itself if it is in that form."""
        return self.read(Raw(data)) if (data := self._normalised.get(tool.raw)) else tool


def reply_digest(call_id: object, text: str) -> int | None:
    """Return the digest that identifies a reply: of its first tool call's id, or else of its text."""
    known_by = call_id if isinstance(call_id, str) and call_id else text.strip()
    return digest(known_by.encode(errors="replace")) if known_by else None


def parsed(raw: Raw) -> Any:
    """Parse a slice. Return None for JSON that Python cannot hold, such as a number out of range."""
    try:
        return _decode(raw)
    except (ValueError, msgspec.DecodeError):
        with suppress(ValueError):
            return loads(bytes(raw))
    return None


def parsed_by_block(raw: Raw) -> Any:
    """Parse a message. A long one's blocks stay `Raw` but for the last, since parsed they are far larger."""
    if len(raw) > _LONG_BYTES:
        with suppress(ValueError, LookupError, msgspec.DecodeError):
            members = _members(raw)
            blocks = _blocks(members["content"])
            content = [*blocks[:-1], _decode(blocks[-1])]
            return {key: content if key == "content" else _decode(member) for key, member in members.items()}
    return parsed(raw)


def canonical(raw: Raw) -> bytes:
    """Return the bytes that a slice's digest is taken from."""
    return dumps(_canonical(parsed(raw), []))


def texts(value: Any) -> list[str]:
    """Return the pieces of text in a string, a block or a message."""
    if isinstance(value, list):
        return [text for part in value if isinstance(part, dict) for text in texts(part.get("text"))]
    if isinstance(value, dict):
        return texts(value.get("content", value.get("text")))
    return [value] if isinstance(value, str) else []


def split_billing_line(value: Any) -> tuple[Any, str]:
    """Return a string, block or message without the billing line that opens it, and that line.

    What is left is None if it held nothing else.
    """
    if isinstance(value, str) and value.startswith(_BILLING_LINE):
        line, _, text = value.partition("\n")
        return text if text.strip() else None, line
    if isinstance(value, list) and value:
        first, line = split_billing_line(value[0])
        return (value[1:] or None if first is None else [first, *value[1:]]) if line else value, line
    if isinstance(value, dict) and (key := "content" if "content" in value else "text") in value:
        rest, line = split_billing_line(value[key])
        return (rest and value | {key: rest}) if line else value, line
    return value, ""


def _item(raw: Raw) -> Item:
    markers: list[str] = []
    written = parsed_by_block(raw)
    value = _canonical(written, markers)
    role = _role(value)
    rest, billing_line = split_billing_line(value) if role == "system" else (value, "")
    if billing_line:
        role = "ignored" if rest is None and isinstance(value, str) else role
        value = _canonical(rest, [])
    data = dumps(value)
    references = in_slice(parse_leniently(raw) if written is None else written)
    tokens, document_bytes = _measure(value, len(data))
    return Item(
        digest(data),
        len(data),
        role,
        markers[-1] if markers else None,
        reply=reply_digest(_first_call(value), "".join(texts(value))) if role == "assistant" else None,
        digits=len(data.translate(None, _NOT_DIGITS)) if role == "system" else 0,
        compaction=_is_compaction(value),
        as_tool=as_tool(value),
        adds_tools=added_by(value),
        references=references,
        weight=_weight(references),
        billing_line=digest(billing_line.encode(errors="replace")) if billing_line else 0,
        tokens=tokens,
        document_bytes=document_bytes,
    )


def _measure(value: Any, size: int) -> tuple[int, int]:
    """Return the estimated tokens of a value that has `size` bytes, and the bytes of its documents."""
    waiting, attached, documents = [value], 0, 0
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += part
        elif isinstance(part, dict):
            if part.get("type") in _ATTACHMENTS and as_object(part.get("source")).get("type") not in (
                "text",
                "content",
            ):
                length = len(dumps(part))
                size, attached = size - length, attached + 1
                documents += length if part["type"] in _DOCUMENTS else 0
            else:
                waiting += [part[key] for key in NESTED if key in part]
    return estimate_tokens(size) + attached * IMAGE_TOKENS, documents


def _weight(references: References | None) -> int:
    if references is None:
        return 1
    return 1 + sum(
        1 + len(name) // _NAME_BYTES for name in (*references.ids, *references.inline_ids, *references.models)
    )


def _clock(raw: Raw) -> Clock | Literal[False]:
    """Return False for a slice without a clock, since a memo cannot remember None."""
    value, _ = split_billing_line(_canonical(parsed(raw), []))
    rest, lines = split_clock(text := "\n".join(texts(value)))
    if not lines:
        return False
    heads = [text[:end].encode() for end in sorted({text.find(lines[0]), text.rfind(lines[-1])})]
    before = tuple((digest(head), len(head)) for head in heads)
    return Clock(digest(rest.encode()), len("\n".join(lines).encode()), before)


def _normalised(raw: Raw) -> bytes:
    """Return a tool in its normal form, or nothing if only spacing and escapes would change."""
    tool = parsed(raw)
    return b"" if (data := dumps(normalised(tool))) == dumps(tool) else data


def _is_compaction(value: Any) -> bool:
    content = as_object(value).get("content")
    parts = content if isinstance(content, list) else [value]
    return any(isinstance(part, dict) and part.get("type") == "compaction" for part in parts)


def _canonical(value: Any, markers: list[str]) -> Any:
    """Return the value without markers and nulls, with sorted keys, and with a lone text block as a string.

    A tool's schema and a call's input keep their order, since a model reads them as written. The lifetime
    of each marker is added to `markers`.
    """
    if isinstance(value, list):
        parts = [_canonical(parsed(part) if isinstance(part, Raw) else part, markers) for part in value]
        return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts
    if not isinstance(value, dict):
        return value
    kept: Json = {}
    for key, member in sorted(value.items()):
        if key in MARKERS and isinstance(member, dict):
            markers.append(str(member.get("ttl") or "")[:8])
        elif member is not None and member != [] and (key, member) != ("type", "message"):
            kept[key] = _canonical(member, markers) if key in NESTED else member
    if kept.get("type") == "tool_use" and isinstance(kept.get("input"), dict):
        # Claude Code fills in a call's defaults after it has first sent the call.
        kept["input"] = {key: member for key, member in kept["input"].items() if member is not False}
    return kept["text"] if kept.keys() == {"type", "text"} and kept["type"] in _TEXTS else kept


def _role(value: Any) -> Role:
    if isinstance(value, str):
        return "system"
    if not isinstance(value, dict):
        return "user"
    role, kind, content = value.get("role"), str(value.get("type")), value.get("content")
    if value.get("defer_loading"):
        return "ignored"
    if kind == "additional_tools":
        return "tools"
    if role in ("system", "developer") or kind == "text":
        return "system"
    if role == "assistant" or kind == "reasoning" or kind.endswith("_call"):
        return "assistant"
    first = content[0] if isinstance(content, list) and isinstance(content[0], dict) else {}
    return "tool" if role == "tool" or kind.endswith("_output") or "tool_use_id" in first else "user"


def _first_call(message: Json) -> object:
    """Return the id of a message's first tool call, in any of the three protocols."""
    for listed, kind in ((message.get("tool_calls"), "function"), (message.get("content"), "tool_use")):
        for call in as_array(listed):
            if isinstance(call, dict) and call.get("type", "function") == kind:
                return call.get("id")
    return message.get("call_id")
