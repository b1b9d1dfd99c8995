"""Says of a relayed request whether it broke the cache, why and where. Pure functions."""

from app.providers import Traits
from app.services.model_calls import parity
from app.services.relay.items import canonical
from app.services.relay.matching import Link, shared_length
from app.services.relay.outline import Outline, combined, segment_text
from app.values.calls import Usage
from app.values.parity import Cause, Declared, Divergence, Excerpt, Fingerprint, Segment, Verdict
from app.values.relay import Head, LastRequest

_MAX_COMPARED_BYTES = 1024 * 1024
"""A larger change gets no excerpt, since finding it would hold up other requests."""

# A client declares nothing, so whatever changed is its own cause.
_CAUSES = {
    Segment.MODEL: Cause.MODEL_SWITCH,
    Segment.TOOLS: Cause.TOOLSET_CHANGE,
    Segment.SYSTEM: Cause.SYSTEM_PROMPT_REBUILD,
    Segment.SETTINGS: Cause.SETTINGS_CHANGE,
    Segment.MESSAGES: Cause.HISTORY_EDIT,
}


def fingerprint(request: Outline) -> Fingerprint:
    head = request.head
    model, tools, system, settings, messages = (
        f"{digest:016x}"
        for digest in (head.model, head.tools, head.system, head.settings, combined(request.messages))
    )
    return Fingerprint(model, tools, system, settings, messages, sum([item.size for item in request.items]))


def changed_segments(last: LastRequest, request: Outline, how: Link) -> list[Segment]:
    if how in (Link.BRANCH, Link.REPEAT) and request.head == last.earlier_head:
        return []  # it drops the last request, and with it whatever that changed
    changed = _in_head(last.head, request)
    return [*changed, Segment.MESSAGES] if how in (Link.EDIT, Link.COMPACTION) else changed


def judge(
    last: LastRequest,
    request: Outline,
    how: Link,
    *,
    endpoint: str,
    idle: float,
    usage: Usage,
    traits: Traits,
) -> Verdict:
    changed, baseline = changed_segments(last, request, how), last.baseline
    moved = baseline.endpoint != endpoint and Segment.MODEL not in changed
    if not (changed or moved) and (how is Link.BRANCH or head_after(last.head, request) != last.head):
        return Verdict("extended")  # nothing says how much of an earlier point the provider still holds
    declared = [Declared(_CAUSES[segment]) for segment in changed]
    verdict = parity.judge(baseline, changed, declared, moved=moved, idle=idle, usage=usage, traits=traits)
    if how is Link.COMPACTION:
        others = (cause for cause in (verdict.cause, *verdict.also) if cause and cause != Cause.HISTORY_EDIT)
        verdict = verdict.replace(cause=Cause.COMPRESSION, also=tuple(others))
    if not changed:
        return verdict
    offset = None
    if changed[0] is Segment.MESSAGES:
        offset = sum(item.size for item in request.items[: shared_length(last.messages, request.messages)])
    return verdict.replace(divergence=Divergence(changed[0], offset))


def locate(old: Outline, new: Outline) -> tuple[Divergence, Excerpt] | None:
    """The first byte at which `new` does not extend `old`, counted without what providers ignore."""
    if not (changed := _in_head(old.head, new)):
        if new.body.stateful or shared_length(old.messages, new.messages) == len(old.messages):
            return None
        changed = [Segment.MESSAGES]
    segment = changed[0]
    if segment in (Segment.MODEL, Segment.SETTINGS):
        return parity.difference(segment_text(old.body, segment), segment_text(new.body, segment), segment)
    before, after = old.slices(segment), new.slices(segment)
    at = shared_length(*(tuple(item.digest for _, item in side) for side in (before, after)))
    end = at + 1 if segment is Segment.MESSAGES else None
    if sum(item.size for side in (before, after) for _, item in side[at:end]) > _MAX_COMPARED_BYTES:
        return None
    was, now = (b"\n".join(canonical(raw) for raw, _ in side[at:end]) for side in (before, after))
    divergence, excerpt = parity.difference(was, now, segment)
    skipped = sum(item.size for _, item in after[:at])
    return divergence.replace(offset=skipped + (divergence.offset or 0)), excerpt


def head_after(old: Head, request: Outline) -> Head:
    """What a request that names an earlier reply leaves out, the provider may hold."""
    left_out = [name for name in ("tools", "system") if request.body.stateful and not getattr(request, name)]
    return request.head.replace(**{name: getattr(old, name) for name in left_out})


def _in_head(old: Head, request: Outline) -> list[Segment]:
    new = head_after(old, request)
    return [Segment(name) for name in Head.__struct_fields__ if getattr(old, name) != getattr(new, name)]
