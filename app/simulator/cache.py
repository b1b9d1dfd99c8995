"""The prefix cache, and the two ways in which providers consult one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from app.simulator.prompt import BYTES_PER_TOKEN, Point, Prompt, Segment

CAPACITY = 400_000
FIRST_SWEEP = 1024


class Cache:
    """Holds the digests of prefixes with their expiry and lifetime, least recently used first."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._entries: dict[int, tuple[float, float]] = {}
        self._sweep_at = min(FIRST_SWEEP, capacity)

    def __len__(self) -> int:
        return len(self._entries)

    def holds(self, digest: int, now: float) -> bool:
        entry = self._entries.get(digest)
        return entry is not None and now < entry[0]

    def keep(self, digests: Sequence[int], lifetime: float, now: float) -> None:
        """Write or renew entries. A live entry keeps its own lifetime if that is longer."""
        entries, fresh = self._entries, (now + lifetime, lifetime)
        for digest in digests:
            old = entries.pop(digest, None)
            outlives = old and now < old[0] and old[1] > lifetime
            entries[digest] = (now + old[1], old[1]) if old and outlives else fresh
        if len(entries) > self._sweep_at:
            live = {digest: entry for digest, entry in entries.items() if now < entry[0]}
            excess = max(len(live) - self._capacity * 3 // 4, 0)
            self._entries = dict(islice(live.items(), excess, None))
            self._sweep_at = min(max(2 * len(self._entries), FIRST_SWEEP), self._capacity)


class Write(NamedTuple):
    digests: Sequence[int]
    lifetime: float


@dataclass(frozen=True)
class Lookup:
    """What a request read, and what it will write if it is served."""

    cached: int = 0
    written: int = 0
    written_long: int = 0
    """The part of `written` that has the provider's longer lifetime."""
    writes: Sequence[Write] = ()
    renewed: Sequence[int] = ()


class Marker(NamedTuple):
    point: Point
    lifetime: float
    long: bool


@dataclass
class Breakpoints:
    """Explicit caching: entries are written at markers, at a price, and looked for in a few places."""

    min_tokens: int
    markers: list[Marker] = field(default_factory=list)
    candidates: list[Point] = field(default_factory=list)

    def look_up(self, cache: Cache, now: float, min_tokens: int) -> Lookup:
        hits = [point for point in self.candidates if cache.holds(point.digest, now)]
        hit = max(hits, key=lambda point: point.size, default=None)
        cached = hit.tokens if hit else 0
        markers = [marker for marker in self.markers if marker.point.tokens >= min_tokens]
        return Lookup(
            cached=cached,
            written=max([cached, *(marker.point.tokens for marker in markers)]) - cached,
            written_long=max([cached, *(marker.point.tokens for marker in markers if marker.long)]) - cached,
            writes=[Write([marker.point.digest], marker.lifetime) for marker in markers],
            renewed=[hit.digest] if hit else [],
        )


@dataclass
class Blocks:
    """Automatic caching: writes are free, and the longest common prefix is read in whole blocks."""

    prompt: Prompt
    min_tokens: int
    block_tokens: int
    lifetime: float

    def look_up(self, cache: Cache, now: float, min_tokens: int) -> Lookup:
        if self.prompt.end.tokens < min_tokens:
            return Lookup()
        segments = self.prompt.segments
        known = len(segments)
        while known and not cache.holds(segments[known - 1].digest, now):
            known -= 1
        matched = segments[known - 1].end if known else 0
        # Only new segments are cut into blocks, which keeps a long, warm history cheap. The price is
        # that a read renews whole segments and not the blocks inside them.
        blocks = [block for segment in segments[known:] for block in self._blocks(segment)]
        for digest, end in blocks:
            if not cache.holds(digest, now):
                break
            matched = end
        cached = matched // BYTES_PER_TOKEN // self.block_tokens * self.block_tokens
        digests = [digest for digest, _ in blocks] + [segment.digest for segment in segments]
        return Lookup(cached if cached >= min_tokens else 0, writes=[Write(digests, self.lifetime)])

    def _blocks(self, segment: Segment) -> Iterator[tuple[int, int]]:
        size = self.block_tokens * BYTES_PER_TOKEN
        start = segment.end - len(segment.data)
        digest, done = segment.seed, 0
        for stop in range(size - start % size, len(segment.data) + 1, size):
            digest = xxh3_64_intdigest(segment.data[done:stop], digest)
            done = stop
            yield digest, start + stop
