"""Digests a tool, a system block or a message, leaving out what providers ignore."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from app.values.base import Value, dumps, loads

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool", "tools", "ignored"]

MARKERS = ("cache_control", "prompt_cache_breakpoint")
BILLING_LINE = "x-anthropic-billing-header"

# It opens with a set of characters and looks behind only after that, which is some ten times faster.
_TIME_OF_DAY = re.compile(
    r"""[0-9](?: (?=:[0-5]\d(?!\d))        (?: (?<![\d:.].) | (?<=[01]\d|2[0-3])(?<![\d:.]..) )
               | (?=\ ?[AaPp]\.?[Mm]\b) (?: (?<=\b[1-9]) | (?<=\b1[0-2]|\b0[1-9]) ) )""",
    re.VERBOSE,
)
_TEXTS = ("text", "input_text", "output_text")
_NESTED = ("content", "output")
_SUMMARY = re.compile(r"summar|compact", re.IGNORECASE)
_SUMMARY_WITHIN = 400
_REMEMBERED = 50_000


class Item(Value, gc=False):
    digest: int
    size: int
    role: Role
    """`tools` is a list of tools inside the history, and `tool` a tool's result."""
    marker: str | None = None
    """The lifetime that its cache marker asks for, such as "1h"; empty for the default."""
    reply: int | None = None
    """For the model's own message, what `reply_digest` gave when it was written."""
    without_clock: int | None = None
    """For system text that holds a time of day, a digest of its other lines."""
    summary: bool = False
    """It begins by speaking of a summary."""


class Items:
    """Most of a request was seen a moment ago, so each slice is read once and then known by its digest."""

    def __init__(self) -> None:
        self._recent: dict[int, Item] = {}
        self._older: dict[int, Item] = {}

    def unseen(self, slices: Sequence[Raw]) -> Iterator[Raw]:
        recent = self._recent
        return (raw for raw in slices if digest(raw) not in recent)

    def of(self, slices: Sequence[Raw]) -> list[Item]:
        known = self._recent.get
        return [known(digest(raw)) or self._read(raw) for raw in slices]

    def _read(self, raw: Raw) -> Item:
        if len(self._recent) >= _REMEMBERED:
            self._older, self._recent = self._recent, {}
        key = digest(raw)
        item = self._recent[key] = self._older.get(key) or _item(raw)
        return item


def reply_digest(call_id: object, text: str) -> int | None:
    """A reply is known by the id of its first tool call, or else by its text."""
    known_by = call_id if isinstance(call_id, str) and call_id else text.strip()
    return digest(known_by.encode(errors="replace")) if known_by else None


def parsed(raw: Raw) -> Any:
    """None for JSON that Python cannot hold, such as a number out of range."""
    try:
        return loads(bytes(raw))
    except ValueError:
        return None


def canonical(raw: Raw) -> bytes:
    """The slice as its digest sees it."""
    return dumps(_plain(parsed(raw), []))


def texts(value: Any) -> list[str]:
    """The text of a string, a block or a message."""
    if isinstance(value, list):
        return [text for part in value if isinstance(part, dict) for text in texts(part.get("text"))]
    if isinstance(value, dict):
        return texts(value.get("content", value.get("text")))
    return [value] if isinstance(value, str) else []


def split_clock(text: str) -> tuple[str, list[str]]:
    """The text without its lines that hold a time of day, and those lines."""
    kept, lines, start = list[str](), list[str](), 0
    while found := _TIME_OF_DAY.search(text, start):
        begins = text.rfind("\n", 0, found.start()) + 1
        ends = text.find("\n", found.end()) % (len(text) + 1)
        if begins > start:
            kept.append(text[start : begins - 1])
        lines.append(text[begins:ends])
        start = ends + 1
    if start <= len(text):
        kept.append(text[start:])
    return "\n".join(kept), lines


def _item(raw: Raw) -> Item:
    markers: list[str] = []
    value = _plain(parsed(raw), markers)
    data = dumps(value)
    role = _role(value)
    item = Item(digest(data), len(data), role, max(markers, default=None))
    if role == "assistant":
        item = item.replace(reply=reply_digest(_first_call(value), "".join(texts(value))))
    elif role == "system":
        rest, lines = split_clock("\n".join(texts(value)))
        item = item.replace(without_clock=digest(rest.encode()) if lines else None)
    kind = value.get("type") if isinstance(value, dict) else None
    openings = (text[:_SUMMARY_WITHIN] for text in texts(value))
    if role != "tool" and (kind == "compaction" or any(map(_SUMMARY.search, openings))):
        item = item.replace(summary=True)
    return item


def _plain(value: Any, markers: list[str]) -> Any:
    """Without markers and nulls, in one key order, and with a lone text block as a string.

    A tool's schema and a call's input keep their order, since a model reads them as written.
    """
    if isinstance(value, list):
        parts = [_plain(part, markers) for part in value]
        return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts
    if not isinstance(value, dict):
        return value
    plain: Json = {}
    for key, member in sorted(value.items()):
        if key in MARKERS and isinstance(member, dict):
            markers.append(str(member.get("ttl") or "")[:8])
        elif member is not None and member != [] and (key, member) != ("type", "message"):
            plain[key] = _plain(member, markers) if key in _NESTED else member
    if plain.get("type") == "tool_use" and isinstance(plain.get("input"), dict):
        # Claude Code fills in a call's defaults after it has first sent the call.
        plain["input"] = {key: member for key, member in plain["input"].items() if member is not False}
    return plain["text"] if plain.keys() == {"type", "text"} and plain["type"] in _TEXTS else plain


def _role(value: Any) -> Role:
    if isinstance(value, str):
        return "ignored" if value.startswith(BILLING_LINE) else "system"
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
    for listed, kind in ((message.get("tool_calls"), "function"), (message.get("content"), "tool_use")):
        for call in listed if isinstance(listed, list) else ():
            if isinstance(call, dict) and call.get("type", "function") == kind:
                return call.get("id")
    return message.get("call_id")
