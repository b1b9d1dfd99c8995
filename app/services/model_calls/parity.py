"""Compares a request with the last one committed, and names the cause of a break. Pure functions."""

from collections.abc import Mapping, Sequence

import xxhash

from app.providers import Traits, normalise_model
from app.services.model_calls import excerpts
from app.values.base import Value, dumps
from app.values.calls import Request, Usage
from app.values.parity import (
    Baseline,
    Cause,
    Declared,
    Divergence,
    Excerpt,
    Fingerprint,
    Segment,
    Timing,
    Verdict,
)

EXPIRY_MARGIN = 0.02
"""A share of the cache's lifetime. Our clock starts a little before the provider's, and neither is exact."""

_PROMPT_EXCERPT = 4000
_MESSAGE_EXCERPT = 400
"""An excerpt of a message has only this many characters, since a relayed client's text is not ours."""

PLAIN_CAUSES = {
    Segment.MODEL: Cause.MODEL_SWITCH,
    Segment.TOOLS: Cause.TOOLSET_CHANGE,
    Segment.SYSTEM: Cause.SYSTEM_PROMPT_REBUILD,
    Segment.SETTINGS: Cause.SETTINGS_CHANGE,
    Segment.MESSAGES: Cause.HISTORY_EDIT,
}
"""The cause of a change that no boundary made, such as a relayed client's, an import's or a summary's."""

# For each cause that can be declared: the segment that proves it, and the others that it may change.
_EFFECTS: dict[Cause, tuple[Segment, set[Segment]]] = {
    Cause.COMPRESSION: (Segment.SYSTEM, {Segment.MESSAGES}),  # the prompt counts the compactions
    Cause.MODEL_SWITCH: (Segment.MODEL, set(Segment)),
    Cause.SYSTEM_PROMPT_REBUILD: (Segment.SYSTEM, set()),
    Cause.TOOLSET_CHANGE: (Segment.TOOLS, {Segment.SETTINGS}),
    Cause.SETTINGS_CHANGE: (Segment.SETTINGS, set()),
    Cause.HISTORY_EDIT: (Segment.MESSAGES, set()),
}


class Comparison(Value):
    """How a request differs from its session's last one, and why."""

    fingerprint: Fingerprint
    changed: tuple[Segment, ...] = ()
    length: int = 0
    """The number of messages in the request."""
    last: Baseline | None = None
    declared: tuple[Declared, ...] = ()
    undeclared: Mapping[Segment, Cause] = {}
    """The cause of a change that nothing declared, by segment. Any other is `unexplained`."""
    conditions: dict[str, str] = {}
    """What else may decide which cache serves the request. See `conditions.py`."""
    last_verdict: Verdict | None = None
    """The session's newest verdict, which may be that of a review or a failed call that met this break."""
    idle: float = 0
    """Seconds since the session's cache was last used."""
    transient_tokens: int = 0
    """At most this many tokens at the request's end, such as a clock, will not be in the next request."""
    rebuilt: bool = False
    """Whether the stored prompt was lost, and has been built again."""
    divergence: Divergence | None = None
    excerpt: Excerpt | None = None
    prefix: str = ""
    generation: int = 0
    """With `prefix`, where a stored session keeps the request's bytes."""

    @property
    def prefix_digest(self) -> str:
        """A digest of all that comes before the messages."""
        return xxhash.xxh3_64_hexdigest(dumps(self.fingerprint.replace(messages="", size=0)))


def is_cold(idle: float, lifetime: float | None) -> bool:
    """Whether the cache has surely expired, so that a change costs nothing."""
    return lifetime is not None and idle > lifetime * (1 + EXPIRY_MARGIN)


def _segments(request: Request) -> dict[Segment, bytes]:
    settings = request.settings
    model = f"{settings.kind}/{normalise_model(settings.kind, settings.model)}"
    return {
        Segment.MODEL: (f"fallback/{model}" if settings.on_fallback else model).encode(),
        Segment.TOOLS: request.tools,
        Segment.SYSTEM: b",".join(request.system),
        Segment.SETTINGS: (settings.fields + settings.marker).encode() + dumps(settings.headers),
    }


def compare(request: Request, last: Fingerprint | None) -> Comparison:
    """Hash the request's bytes, its whole history included, and name the segments that changed."""
    model, tools, system, settings = map(xxhash.xxh3_64_hexdigest, _segments(request).values())
    history, shared = memoryview(request.history), last.size if last else 0
    messages = xxhash.xxh3_64(history[:shared])
    old_messages = messages.hexdigest()
    messages.update(history[shared:])
    fingerprint = Fingerprint(model, tools, system, settings, messages.hexdigest(), len(history))
    if last is None:
        return Comparison(fingerprint)
    now = (model, tools, system, settings, old_messages)
    then = (last.model, last.tools, last.system, last.settings, last.messages)
    return Comparison(
        fingerprint, tuple(name for name, a, b in zip(Segment, now, then, strict=True) if a != b)
    )


def locate(old: Request, new: Request, segment: Segment) -> tuple[Divergence, Excerpt]:
    """Find where `new` diverges. A refresh may change tools, prompt and settings, so all are shown."""
    if segment is Segment.MESSAGES:
        return difference(old.history, new.history, segment)
    was, now = _segments(old), _segments(new)
    shown = [segment] if segment is Segment.MODEL else [name for name in was if was[name] != now[name]]
    before, after = (b"\n".join(side[name] for name in shown) for side in (was, now))
    divergence, excerpt = difference(before, after, segment)
    return divergence, excerpt.replace(tools_only=shown == [Segment.TOOLS])


def difference(before: bytes, after: bytes, segment: Segment) -> tuple[Divergence, Excerpt]:
    """Find the first byte that differs, and quote what changed."""
    size = _MESSAGE_EXCERPT if segment is Segment.MESSAGES else _PROMPT_EXCERPT
    return Divergence(segment, excerpts.shared_start(before, after)), excerpts.excerpt(before, after, size)


def held_tokens(usage: Usage, traits: Traits, extended: Baseline | None, transient: int) -> int | None:
    """Return how much of a request the next one should read from cache. `extended` is the one it extends."""
    if usage.input_tokens is None:
        return extended.held_tokens if extended else None
    held = usage.input_tokens
    if traits.reports_writes and usage.cached_tokens is not None and usage.cache_write_tokens is not None:
        held = usage.cached_tokens + usage.cache_write_tokens
        if traits.markers or not transient:  # what is transient follows the last marker
            return held
    return held - transient if held - transient >= traits.min_tokens else 0


def is_borne_out(claim: Declared, changed: Sequence[Segment]) -> bool:
    """Whether the segments that changed show the change that was declared."""
    return _EFFECTS[claim.cause][0] in changed


def undeclared_segments(comparison: Comparison) -> list[Segment]:
    """Return the segments that changed although no boundary of the session has declared it."""
    effects = [
        _EFFECTS[claim.cause] for claim in comparison.declared if is_borne_out(claim, comparison.changed)
    ]
    explained = {segment for proof, others in effects for segment in (proof, *others)}
    return [segment for segment in comparison.changed if segment not in explained]


def judge(
    comparison: Comparison, *, moved: bool, usage: Usage, traits: Traits, suspects: Sequence[Cause] = ()
) -> Verdict:
    """Put what changed, what was declared and what the provider reported together into one cause.

    `moved` says that the request went to another endpoint than the last one did. `suspects` are changes that
    may leave the cache as it is, and so count only if the provider reports a miss.
    """
    baseline, changed = comparison.last, comparison.changed
    verdict = Verdict(
        "changed" if changed else "extended", comparison.rebuilt, divergence=comparison.divergence
    )
    if baseline is None:
        return verdict.replace(prefix="new")

    lost = None
    if usage.cached_tokens is not None and baseline.held_tokens is not None:
        lost = max(min(baseline.held_tokens, usage.input_tokens or 0) - usage.cached_tokens, 0)
    missed = lost is not None and lost > traits.block_tokens
    expired = baseline.lifetime is not None and comparison.idle > baseline.lifetime * (1 - EXPIRY_MARGIN)
    forced, waited = _changes(comparison, moved=moved)
    # Which settings a cache depends on varies by model, so for a relayed one a full read settles it.
    read_all = bool(baseline.held_tokens) and (
        lost == 0 if traits.markers else lost is not None and not missed
    )
    if read_all and forced == [Cause.SETTINGS_CHANGE] and not comparison.declared:
        forced = []

    causes = forced + waited + list(suspects if missed else ())
    if expired and (causes or missed):
        causes.insert(int(Cause.UNEXPLAINED in causes), Cause.CACHE_EXPIRED)
    if not (causes or missed):
        return verdict.replace(lost_tokens=None if lost is None else 0)
    cause, *also = dict.fromkeys(causes or [Cause.PROVIDER_REPORTED_MISS])
    if not expired and _was_counted(cause, lost or 0, comparison):
        return verdict.replace(also=(cause, *also))
    if_warm = forced[0] if forced and cause is Cause.CACHE_EXPIRED else None
    return verdict.replace(cause=cause, also=tuple(also), lost_tokens=lost, if_warm=if_warm)


def _changes(comparison: Comparison, *, moved: bool) -> tuple[list[Cause], list[Cause]]:
    """Return the changes that break a warm cache, and those that only waited for a lost one, in order."""
    changed, declared = comparison.changed, comparison.declared
    proven = [claim for claim in declared if is_borne_out(claim, changed)]
    proven += [
        Declared(comparison.undeclared.get(segment, Cause.UNEXPLAINED))
        for segment in undeclared_segments(comparison)
    ]
    # A repair counts even if it touched only the newest reply, which no committed request holds yet.
    if Declared(Cause.HISTORY_EDIT) in declared:
        proven.append(Declared(Cause.HISTORY_EDIT))
    if moved:
        proven.append(Declared(Cause.ROUTE_CHANGE))
    order = sorted(Cause, key=lambda cause: cause is not Cause.UNEXPLAINED) if proven else []
    forced, waited, implied = (
        [cause for cause in order if Declared(cause, timing) in proven]
        for timing in (Timing.FORCED, Timing.WAITED, Timing.IMPLIED)
    )
    return (forced, waited) if forced or waited else (implied, [])


def _was_counted(cause: Cause, lost: int, comparison: Comparison) -> bool:
    """Whether a call since the last committed one had the same prefix, and counted this break."""
    earlier = comparison.last_verdict
    if earlier is None or cause not in (earlier.cause, *earlier.also):
        return False
    # If as much is lost again, the provider has dropped what that call wrote.
    return earlier.prefix_digest == comparison.prefix_digest and 2 * lost < (earlier.lost_tokens or 0)
