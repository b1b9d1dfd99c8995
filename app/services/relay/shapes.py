"""Reduces a request to the shape from which the repairs' savings are worked out. Pure functions."""

from xxhash import xxh3_64_intdigest

from app.providers.models import CLAUDE_LIFETIME, LIFETIMES
from app.services.model_calls.targets import Target
from app.services.relay.items import Clock, Item
from app.services.relay.lifetimes import asked_lifetime
from app.services.relay.matching import Link, turn_starts
from app.services.relay.outline import Outline, combined
from app.services.relay.repairs import billing_line, clock, markers
from app.values.diff import shared_length
from app.values.profile import Repair
from app.values.relay import LastRequest
from app.values.shapes import Point, Shape

_KEPT_POINTS = 4
"""Of a request with many points, this many are kept at each end."""


def shape_of(written: Outline, target: Target, repairs: tuple[Repair, ...], account: str) -> Shape:
    """Describe a request as its client wrote it. Only requests with the same `account` share a cache."""
    body, head, automatic = written.body, written.head, not target.traits.markers
    unmarked, clocks = markers.are_missing(body, target), body.cache.clocks(written.system)
    tools_size = sum(tool.item.size for tool in written.tools)
    at = Point(_short(head.model, head.settings, xxh3_64_intdigest(account.encode())), tools_size)

    points = [_marked(at, tool.item) for tool in written.tools if tool.item.marker is not None][-1:]
    points += [at] if automatic and tools_size else []
    for part, found in zip(written.system, clocks, strict=True):
        if found and automatic:
            points += [Point(_short(at.key, key), at.size + size, at.clock) for key, size in found.before]
        at = _after(at, part.item, found)
        points += [_marked(at, part.item)] if part.item.marker is not None else []
    points += [at] if written.system and (automatic or unmarked) else []
    previous = [_in_messages(written, at, end) for end in turn_starts(written, 1)]
    points += previous if unmarked else []
    ends = sorted(_cached_ends(written, target, unmarked=unmarked))[-_KEPT_POINTS:]
    points += [_in_messages(written, at, end) for end in ends]
    del points[_KEPT_POINTS:-_KEPT_POINTS]

    usual = target.traits.lifetime
    usual = min(usual, CLAUDE_LIFETIME) if usual and unmarked else usual  # only a marker can ask for more
    return Shape(
        repairs=repairs,
        lifetime=asked_lifetime(body, target.traits) or usual,
        profile_lifetime=target.traits.lifetime,
        tools=_short(*(tool.item.digest for tool in written.tools)),
        sorted_tools=_short(*sorted(body.cache.normalised(tool).item.digest for tool in written.tools)),
        tools_size=tools_size,
        billing_line=0 if billing_line.is_for_the_host(target) else written.billing_line >> 32,
        clock_size=sum(found.size for found in clocks if found) if clock.can_move(body, target.traits) else 0,
        opening=at,
        size=at.size + sum([item.size for item in written.items]),
        points=tuple(points),
        unmarked=unmarked,
        automatic=automatic,
        stateful=body.stateful,
        previous=previous[0] if previous and not unmarked else None,
    )


def kept_bytes(last: LastRequest | None, request: Outline, how: Link | None) -> int | None:
    """Return how many bytes of the last request's messages this one repeats, or None if it repeats all."""
    if last is None or how in (Link.EXTENSION, Link.REPEAT):
        return None
    return sum([item.size for item in request.items[: shared_length(last.messages, request.messages)]])


def _cached_ends(written: Outline, target: Target, *, unmarked: bool) -> set[int]:
    """Return the numbers of messages after which the cache is written."""
    body, items = written.body, written.items
    ends = {at + 1 for at, item in enumerate(items) if item.marker is not None}
    only_markers = markers.are_needed(body, target) or body.text("prompt_cache_options", "mode") == "explicit"
    if unmarked or not only_markers or body.value("cache_control") is not None:
        ends.add(len(items))
    return ends - {0}


def _in_messages(written: Outline, opening: Point, end: int) -> Point:
    """Return the point after so many messages."""
    held = xxh3_64_intdigest((written.body.previous_response or "").encode())
    key = _short(opening.key, held, combined(written.messages[:end]))
    size = opening.size + sum([item.size for item in written.items[:end]])
    return _marked(Point(key, size, opening.clock), written.items[end - 1])


def _after(point: Point, part: Item, found: Clock | None) -> Point:
    """Return the point at the end of the next part of the system prompt."""
    if found is None:
        return Point(_short(point.key, part.digest), point.size + part.size, point.clock)
    return Point(_short(point.key, found.rest), point.size + part.size, _short(point.clock, part.digest))


def _marked(point: Point, item: Item) -> Point:
    return point.replace(lifetime=int(LIFETIMES.get(item.marker or "", 0)))


def _short(*digests: int) -> int:
    """Combine digests into 32 bits, which keeps a row small. A collision only blurs an estimate."""
    return combined(digests) >> 31
