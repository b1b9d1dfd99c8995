"""Compares a relayed request with its conversation's last one. Pure functions."""

from xxhash import xxh3_64_intdigest

from app.services.model_calls import parity
from app.services.model_calls.parity import Comparison
from app.services.relay import settings
from app.services.relay.items import canonical, parsed, split_billing_line
from app.services.relay.matching import Link
from app.services.relay.outline import Outline, combined, segment_text
from app.values.base import dumps
from app.values.diff import shared_length
from app.values.parity import Cause, Divergence, Excerpt, Fingerprint, Segment
from app.values.relay import Head, LastRequest

_MAX_COMPARED_BYTES = 1024 * 1024
"""A larger change gets no excerpt, since finding it would hold up other requests."""


def compare(request: Outline, last: LastRequest | None, how: Link | None, endpoint: str) -> Comparison:
    """Say what the request changed. `how` is its link to the `last` one, and None if there is no link."""
    comparison = Comparison(_fingerprint(request), length=len(request.messages))
    if last is None or how is None:
        return comparison
    last = _with_effective_settings(last, request)
    changed, baseline = _changed_segments(last, request, how), last.baseline
    goes_back = how is Link.BRANCH or head_after(last.head, request) != last.head
    if goes_back and not changed and baseline.endpoint == endpoint:
        baseline = baseline.replace(held_tokens=0)  # the provider may no longer hold that earlier point
    causes = parity.PLAIN_CAUSES | ({Segment.MESSAGES: Cause.COMPRESSION} if how is Link.COMPACTION else {})
    offset = None
    if changed == (Segment.MESSAGES,):
        offset = sum(item.size for item in request.items[: shared_length(last.messages, request.messages)])
    return comparison.replace(
        last=baseline,
        changed=changed,
        undeclared=causes,
        last_verdict=last.missed_since,
        divergence=Divergence(changed[0], offset) if changed else None,
    )


def with_billing_line(comparison: Comparison) -> Comparison:
    """Count a new billing line as a change. Only a miss shows that the host has the line in its cache."""
    return comparison.replace(changed=(Segment.SYSTEM,), divergence=Divergence(Segment.SYSTEM, 0))


def _with_effective_settings(last: LastRequest, request: Outline) -> LastRequest:
    """Convert a request that an earlier release stored, with no conditions and its settings as stated."""
    if last.baseline.conditions is not None:
        return last
    stated = xxh3_64_intdigest(dumps(settings.stated(request.body)))
    head, earlier = (
        each.replace(settings=request.head.settings) if each.settings == stated else each
        for each in (last.head, last.earlier_head)
    )
    return last.replace(head=head, earlier_head=earlier)


def _fingerprint(request: Outline) -> Fingerprint:
    head = request.head
    model, tools, system, settings, messages = (
        f"{digest:016x}"
        for digest in (head.model, head.tools, head.system, head.settings, combined(request.messages))
    )
    return Fingerprint(model, tools, system, settings, messages, sum([item.size for item in request.items]))


def _changed_segments(last: LastRequest, request: Outline, how: Link) -> tuple[Segment, ...]:
    if how in (Link.BRANCH, Link.REPEAT) and request.head == last.earlier_head:
        return ()  # it drops the last request, and with it whatever that changed
    edited = [Segment.MESSAGES] if how in (Link.EDIT, Link.COMPACTION) else []
    return (*_in_head(last.head, request), *edited)


def locate(old: Outline, new: Outline) -> tuple[Divergence, Excerpt] | None:
    """Find the first byte at which `new` does not extend `old`, counted without what providers ignore."""
    if not (changed := _in_head(old.head, new)):
        if new.body.stateful or shared_length(old.messages, new.messages) == len(old.messages):
            return _in_billing_line(old, new)
        changed = [Segment.MESSAGES]
    segment = changed[0]
    if segment in (Segment.MODEL, Segment.SETTINGS):
        return parity.difference(segment_text(old.body, segment), segment_text(new.body, segment), segment)
    before, after = old.slices(segment), new.slices(segment)
    at = shared_length(*(tuple(part.item.digest for part in side) for side in (before, after)))
    end = at + 1 if segment is Segment.MESSAGES else None
    if sum(part.item.size for side in (before, after) for part in side[at:end]) > _MAX_COMPARED_BYTES:
        return None
    was, now = (b"\n".join(canonical(part.raw) for part in side[at:end]) for side in (before, after))
    divergence, excerpt = parity.difference(was, now, segment)
    skipped = sum(part.item.size for part in after[:at])
    return divergence.replace(offset=skipped + (divergence.offset or 0)), excerpt


def _in_billing_line(old: Outline, new: Outline) -> tuple[Divergence, Excerpt] | None:
    if old.billing_line == new.billing_line:
        return None
    was, now = (
        split_billing_line(parsed((side.system or side.history)[0].raw)) for side in (old.body, new.body)
    )
    return parity.difference(dumps(was[1]), dumps(now[1]), Segment.SYSTEM)


def head_after(old: Head, request: Outline) -> Head:
    """Return the head that the provider uses. If a request names an earlier reply, it may leave parts out."""
    left_out = [name for name in ("tools", "system") if request.body.stateful and not getattr(request, name)]
    return request.head.replace(**{name: getattr(old, name) for name in left_out})


def _in_head(old: Head, request: Outline) -> list[Segment]:
    new = head_after(old, request)
    return [Segment(name) for name in Head.__struct_fields__ if getattr(old, name) != getattr(new, name)]
