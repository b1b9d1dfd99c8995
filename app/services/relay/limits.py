"""Holds a relayed body to the service's limits, without reading again what an earlier request held."""

import asyncio
import io
from collections.abc import Awaitable, Callable

from app.errors import Invalid, Problem
from app.services.relay.body import Body, split
from app.services.relay.items import Items
from app.services.relay.paths import Protocol
from app.settings import MIB, Settings
from app.values.compression import Damaged, decoder
from app.values.nesting import check_nesting, too_deep

OPENAI_BODY_BYTES = 128 * MIB
"""OpenAI takes 512 MB with images. One step of reading more than this would hold up other requests."""
SKIMMED = 16
"""Splitting a body, or recognising slices that were read before, is this many times faster than reading."""


def body_limit(protocol: Protocol, settings: Settings) -> int:
    """The operator's limit if there is one, and otherwise one that suits the protocol's vendor."""
    if protocol == "messages" or "max_body_bytes" in settings.model_fields_set:
        return settings.max_body_bytes
    return OPENAI_BODY_BYTES


async def uncompressed(
    raw: bytes, coding: bytes, limit: int, hold: Callable[[int], Awaitable[None]]
) -> bytes:
    """`raw` itself if it cannot be decoded. The result is measured first, and waits in `hold` for room."""
    try:
        if not (size := await asyncio.to_thread(_unpack, raw, coding, limit, len)):
            return raw
    except Damaged:
        return raw
    await hold(len(raw) + size)
    plain = io.BytesIO()  # it gives its bytes up without a copy
    await asyncio.to_thread(_unpack, raw, coding, limit, plain.write)
    return plain.getvalue()


def _unpack(raw: bytes, coding: bytes, limit: int, take: Callable[[bytes], int]) -> int:
    """Give `take` each decoded piece. Returns their size, which is 0 for an unknown coding."""
    size, decode = 0, decoder(coding)
    for piece in decode(raw) if decode else ():
        if (size := size + take(piece)) > limit:
            detail = f"The body, once uncompressed, is larger than the limit of {limit} bytes."
            raise Problem(413, "body_too_large", detail)
    return size


def split_within_limits(protocol: Protocol, raw: bytes, items: Items, settings: Settings) -> Body | None:
    """None for a body that is not a JSON object."""
    depth, values = settings.max_json_depth, settings.max_json_values
    if checked := len(raw) > 2 * values and raw.count(b",") > values // 2:  # splitting takes much memory
        check_nesting(raw, depth, values)
    try:
        body = split(protocol, raw)
    except RecursionError:
        raise too_deep(depth) from None
    if body is None:
        return None
    if len(body.tools) > settings.max_tools:
        detail = f"tools: there are {len(body.tools)}, and the limit is {settings.max_tools}."
        raise Invalid("too_many_tools", detail, param="tools")
    slices = body.tools + body.system + body.history
    unseen = list(items.unseen(slices)) if body.watchable else slices
    unread = sum(map(len, unseen)) + sum(map(len, body.others()))
    body = body.replace(weight=unread + len(raw) // SKIMMED)
    if checked:
        return body
    if not body.watchable or unread > 2 * values:  # brackets are values too
        check_nesting(raw, depth, values)
        return body
    # Fewer bytes than two for each level cannot be nested too deeply.
    for pieces, above in ((body.others(), 1), (unseen, 2)):
        for piece in pieces:
            if len(piece) > 2 * (depth - above):
                check_nesting(bytes(piece), depth, values, above=above)
    return body
