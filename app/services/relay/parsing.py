"""Turns a relayed request's bytes into a `Body`, within the service's limits. Nothing parses them again."""

import asyncio
import io
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Raw

from app.errors import Invalid, Problem
from app.services.relay.body import LISTS, Body
from app.services.relay.items import Item, ItemCache, Slice
from app.services.relay.layouts import Parts, elements, first_byte, scan
from app.services.relay.paths import Protocol
from app.services.runtime.heavy import off_loop
from app.settings import MIB, Settings
from app.values.base import Value, dumps
from app.values.compression import Damaged, decoder
from app.values.nesting import check_nesting, too_deep

OPENAI_BODY_BYTES = 128 * MIB
"""OpenAI takes 512 MB with images. One step of reading more than this would hold up other requests."""
MAX_SLICES = 20_000
"""A longer history is forwarded unobserved, since reading it would hold up other requests."""
_UNRESERVED_BYTES = 4 * MIB
"""How much of a compressed body is unpacked into memory before room has been reserved for it."""
_SPLIT_SPEEDUP = 16
"""Splitting a body, and recognising slices that were read before, is this many times faster than reading."""


class _Split(Value):
    """A body whose new slices have not been read yet."""

    fields: dict[str, Raw]
    tools: list[Raw]
    system: list[Raw]
    history: list[Raw]
    known: list[Item | None] | None
    """The remembered item for each slice of those three lists in turn; None if the body is not watched."""
    copied: int
    new_bytes: int = 0


def body_limit(protocol: Protocol, settings: Settings) -> int:
    """Return the operator's limit on a body's size, or else one that suits the protocol's vendor."""
    if protocol == "messages" or "max_body_bytes" in settings.model_fields_set:
        return settings.max_body_bytes
    return OPENAI_BODY_BYTES


async def uncompressed(
    raw: bytes, coding: bytes, limit: int, hold: Callable[[int], Awaitable[None]]
) -> bytes:
    """Return the body without its compression, or `raw` if it cannot be decoded. `hold` waits for memory."""
    try:
        size, plain = await asyncio.to_thread(_unpack, raw, coding, limit, _UNRESERVED_BYTES)
    except Damaged:
        return raw
    if not size:
        return raw
    try:
        async with asyncio.timeout(0):
            await hold(len(raw) + size)
    except TimeoutError:
        plain = b""  # many small bodies that wait unpacked would fill the memory
        await hold(len(raw) + size)
    return plain or (await asyncio.to_thread(_unpack, raw, coding, limit, size))[1]


def _unpack(raw: bytes, coding: bytes, limit: int, room: int) -> tuple[int, bytes]:
    """Return the decoded size, which is 0 for an unknown coding, and the bytes if they fit in `room`."""
    size, decode, plain = 0, decoder(coding), io.BytesIO()  # it gives its bytes up without a copy
    for piece in decode(raw) if decode else ():
        if (size := size + len(piece)) > limit:
            detail = f"The body, once uncompressed, is larger than the limit of {limit} bytes."
            raise Problem(413, "body_too_large", detail)
        if size <= room:
            plain.write(piece)
    return size, plain.getvalue() if size <= room else b""


async def parse_body(protocol: Protocol, raw: bytes, cache: ItemCache, settings: Settings) -> Body | None:
    """Return the body with an item for each slice, or None if it is not a JSON object.

    It takes two steps, because only the split shows how much is new, and so whether reading needs a thread.
    """
    effort = len(raw) // _SPLIT_SPEEDUP
    if (split := await off_loop(effort, _split_within_limits, protocol, raw, cache, settings)) is None:
        return None
    weight = effort + split.new_bytes
    if split.known is None:
        return Body(protocol, split.fields, [], [], [], cache, weight, unread=split.tools + split.history)
    tools, system, history = await off_loop(split.new_bytes, _read, split, split.known, cache)
    return Body(protocol, split.fields, tools, system, history, cache, weight, copied=split.copied)


def _read(split: _Split, known: list[Item | None], cache: ItemCache) -> list[list[Slice]]:
    items = iter(known)
    return [
        [Slice(raw, item) if (item := next(items)) else cache.read(raw) for raw in listed]
        for listed in (split.tools, split.system, split.history)
    ]


def _split_within_limits(
    protocol: Protocol, raw: bytes, cache: ItemCache, settings: Settings
) -> _Split | None:
    """Split the body and check the limits on it. A remembered slice has passed them before."""
    depth, values = settings.max_json_depth, settings.max_json_values
    if checked := len(raw) > 2 * values and raw.count(b",") > values // 2:  # splitting takes much memory
        check_nesting(raw, depth, values)
    try:
        split = _split(protocol, raw, cache, cache.layouts.split) or _split_mended(protocol, raw)
    except RecursionError:
        raise too_deep(depth) from None
    if split is None:
        return None
    if len(split.tools) > settings.max_tools:
        detail = f"tools: there are {len(split.tools)}, and the limit is {settings.max_tools}."
        raise Invalid("too_many_tools", detail, param="tools")
    others = [member for name, member in split.fields.items() if name not in LISTS[protocol]]
    new = split.tools + split.system + split.history
    if split.known is not None:
        new = [piece for piece, item in zip(new, split.known, strict=True) if item is None]
    split = split.replace(new_bytes=sum(map(len, new)) + sum(map(len, others)))
    if checked:
        return split
    if split.known is None or split.new_bytes > 2 * values:  # brackets are values too
        check_nesting(raw, depth, values)
        return split
    # Fewer bytes than two for each level cannot be nested too deeply.
    for pieces, above in ((others, 1), (new, 2)):
        for piece in pieces:
            if len(piece) > 2 * (depth - above):
                check_nesting(bytes(piece), depth, values, above=above)
    return split


def _split(
    protocol: Protocol, raw: bytes, cache: ItemCache | None, divide: Callable[[bytes, str], Parts] = scan
) -> _Split | None:
    """Find the slices of a JSON object and look them up. Without `cache`, the body is not watched."""
    *names, history_name = LISTS[protocol]
    try:
        parts = divide(raw, history_name)
        fields, history = parts.fields, parts.history
        tools, system = (elements(fields.get(name) if name else None) for name in names)
    except (ValueError, msgspec.DecodeError):
        return None
    if protocol == "responses" and history and first_byte(fields["input"]) == '"':
        history = [Raw(dumps({"role": "user", "content": history[0]}))]  # a string is one user message
    too_long = sum(map(len, (fields, tools, system, history))) > MAX_SLICES
    known = None if cache is None or too_long else cache.look_up(tools + system + history)
    if parts.recognised and not (known and all(known[-len(history) :][: parts.recognised])):
        return _split(protocol, raw, cache)  # only a remembered item proves that a message is one JSON value
    return _Split(fields, tools, system, history, known, parts.copied)


def _split_mended(protocol: Protocol, raw: bytes) -> _Split | None:
    """Split a body with half of a surrogate pair, which stops the parser, by replacing such escapes."""
    mended = raw.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue")
    return None if mended is raw else _split(protocol, mended, None)
