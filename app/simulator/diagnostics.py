"""Compares a request with an earlier one, as both providers' cache diagnostics do. Expiry is invisible."""

from typing import NamedTuple

from cachetools import FIFOCache

from app.simulator.prompt import Point, Prompt

CAPACITY = 20_000


class Finding(NamedTuple):
    reason: str
    """`same`, `not_found`, `history`, or the name of the first section that differs."""
    missed_tokens: int = 0


class Outline(NamedTuple):
    sections: dict[str, Point]
    segments: int
    last_digest: int
    tokens: int


class Outlines:
    """The most recent prompts by response id, each reduced to a few digests."""

    def __init__(self) -> None:
        self._outlines: FIFOCache[str, Outline] = FIFOCache(CAPACITY)

    def remember(self, response_id: str, prompt: Prompt) -> None:
        self._outlines[response_id] = Outline(
            prompt.sections, len(prompt.segments), prompt.segments[-1].digest, prompt.end.tokens
        )

    def compare(self, response_id: str, prompt: Prompt, cached: int) -> Finding:
        earlier = self._outlines.get(response_id)
        if earlier is None or earlier.sections.keys() != prompt.sections.keys():
            return Finding("not_found")
        shared = 0
        for reason, point in earlier.sections.items():
            if prompt.sections[reason] != point:
                return Finding(reason, earlier.tokens - shared)
            shared = point.tokens
        count = earlier.segments
        if count <= len(prompt.segments) and prompt.segments[count - 1].digest == earlier.last_digest:
            return Finding("same")
        return Finding("history", max(earlier.tokens - max(shared, cached), 0))
