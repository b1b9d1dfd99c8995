"""Estimates the usage that a provider did not report, from the last counted request and the bytes since."""

from collections.abc import Sequence

from cachetools import LRUCache

from app.providers import Traits
from app.services.model_calls.parity import Comparison, is_cold
from app.values.base import Value
from app.values.calls import Usage
from app.values.parity import Measure

Point = tuple[int, int]
"""A place in a prompt, as a digest of the prefix that ends there and that prefix's tokens."""

LOOKBACK = 12
"""How many of a request's last messages may end a part that is cached."""
_ENDS_KEPT = 3
"""A cache without markers keeps every point. Earlier requests have noted all but the last few."""
_REMEMBERED = 20_000
_DENSEST = 4
"""Text is estimated at four bytes to a token, and the densest, such as a table of digits, has one."""


class Prompt(Value):
    """What is known of a request before the provider counts it. Its tokens are reckoned from its bytes."""

    tokens: int
    shared_tokens: int = 0
    """The part that other sessions may begin with too: the tools and the system prompt."""
    reads: tuple[Point, ...] = ()
    """The points up to which it could be read from cache, longest first. Empty if nothing is cached."""
    writes: tuple[Point, ...] = ()
    """The points at which it writes to the cache, or renews it."""
    warm_tokens: int = 0
    """How much of it this replica has lately sent to the same cache."""
    continues: bool = False
    """Whether the provider holds the history, so that the request has only the new messages."""
    documents: tuple[tuple[int, int], ...] = ()
    """The index of each message that holds documents, with their bytes. `tokens` counts them as images."""


def with_points(
    prompt: Prompt,
    start: int,
    messages: Sequence[tuple[int, int, bool]],
    *,
    markers: bool,
    shares: bool = True,
) -> Prompt:
    """Add the points of a prompt that is cached. `start` is a digest of its shared part.

    `messages` are its last ones, each as a digest, its tokens and whether it is marked. A cache that takes
    `markers` keeps only the request's end, the marked messages, and the shared part if the prompt `shares`.
    """
    reads: list[Point] = []
    writes, tokens = [], prompt.tokens
    for digest, size, marked in reversed(messages):
        reads.append(point := (hash((start, digest, tokens)), tokens))
        if marked or len(reads) <= (1 if markers else _ENDS_KEPT):
            writes.append(point)
        tokens -= size
    shared = (start, prompt.shared_tokens)
    return prompt.replace(reads=(*reads, shared), writes=(*writes, *[shared] * (shares or not markers)))


class RecentPrompts:
    """Remembers which prompts were billed lately, since a retry or a new session reads them from cache."""

    def __init__(self) -> None:
        self._sent_at: LRUCache[tuple[str, int], float] = LRUCache(_REMEMBERED)

    def note(self, prompt: Prompt, endpoint: str, at: float) -> None:
        for digest, _ in prompt.writes:
            self._sent_at[endpoint, digest] = at

    def with_warmth(self, prompt: Prompt, endpoint: str, lifetime: float | None, now: float) -> Prompt:
        for digest, tokens in prompt.reads:
            if (at := self._sent_at.get((endpoint, digest))) is not None and not is_cold(now - at, lifetime):
                return prompt.replace(warm_tokens=tokens, writes=(*prompt.writes, (digest, tokens)))
        return prompt


def prompt_usage(prompt: Prompt, traits: Traits, endpoint: str, comparison: Comparison | None) -> Usage:
    """Estimate the prompt's tokens, and how many of them the provider read from cache and wrote to it."""
    last = comparison.last if comparison else None
    tokens = _tokens(prompt, last.measure if last else None)
    if not prompt.reads or tokens < traits.min_tokens:
        return Usage(tokens, 0, 0)
    cached = prompt.warm_tokens if prompt.continues else tokens * prompt.warm_tokens // max(prompt.tokens, 1)
    cached = max(cached, _held(comparison, endpoint) if comparison else 0)
    cached = min(cached, tokens) if cached >= traits.min_tokens else 0
    return Usage(tokens, cached, tokens - cached if traits.bills_writes else 0)


def most_usage(prompt: Prompt, traits: Traits, window: int | None, comparison: Comparison | None) -> Usage:
    """Return the most that the prompt can be billed as, which is what a budget has to reserve.

    Each byte that the provider has not counted yet may be a token. Nothing is read from cache, since calls
    that begin together all miss it.
    """
    tokens, counted_messages = _DENSEST * prompt.tokens, 0
    last = comparison.last if comparison else None
    if comparison and last and (measure := last.measure):
        if prompt.continues:
            tokens += measure.tokens + measure.output_tokens
        elif comparison.changed or prompt.tokens < measure.by_bytes:
            tokens += max(measure.tokens - measure.by_bytes, 0)  # its documents may have stayed
        else:
            tokens, counted_messages = tokens - _DENSEST * measure.by_bytes + measure.tokens, last.length
    tokens += sum([size for index, size in prompt.documents if index >= counted_messages])
    # A longer prompt is refused for free, unless the model takes more than it is known to.
    tokens = min(tokens, max(window or tokens, _tokens(prompt, last.measure if last else None)))
    return Usage(tokens, 0, tokens if prompt.reads and traits.bills_writes else 0, 0)


def _held(comparison: Comparison, endpoint: str) -> int:
    """Return the tokens that the session's last request has left in the cache for this one."""
    last = comparison.last
    if (
        last is None
        or last.held_tokens == 0  # the history was taken back to an earlier point
        or comparison.changed
        or last.endpoint != endpoint
        or is_cold(comparison.idle, last.lifetime)
    ):
        return 0
    return last.measure.tokens if last.input_tokens is None and last.measure else last.held_tokens or 0


def _tokens(prompt: Prompt, last: Measure | None) -> int:
    if last is None:
        return prompt.tokens
    if prompt.continues:
        return last.tokens + last.output_tokens + prompt.tokens - prompt.shared_tokens
    if prompt.tokens >= last.by_bytes:
        return last.tokens + prompt.tokens - last.by_bytes
    return last.tokens * prompt.tokens // last.by_bytes
