"""Checks on recorded bytes that a request extends an earlier one. Shares no code with the service."""

import json
import re
from collections import Counter, defaultdict
from itertools import takewhile
from typing import NamedTuple

import msgspec

MARKERS = ("cache_control", "prompt_cache_breakpoint")
PER_CALL = {
    *("stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("temperature", "top_p", "top_k", "seed", "stop", "stop_sequences"),
    *("frequency_penalty", "presence_penalty", "diagnostics"),
    # These place or time the automatic marker, ask for a pre-warm, or name a response to compare with.
    *("cache_control", "prompt_cache_options"),
}
CONTENT = {"model", "tools", "system", "instructions", "messages", "input"}

_MEMBER = rb'"(?:%b)"\s*:\s*\{[^{}]*\}' % "|".join(MARKERS).encode()
MARKER = re.compile(rb",\s*%b|%b\s*,\s*" % (_MEMBER, _MEMBER))

# For each cause, the segments in which it can make the first difference.
EXPLAINS = {
    "compression": {"format", "model", "settings", "tools", "system", "messages"},
    "model_switch": {"format", "model"},
    "system_prompt_rebuild": {"settings", "tools", "system"},
    "toolset_change": {"settings", "tools"},
    "settings_change": {"settings"},
    "history_edit": {"messages"},
    "unexplained": {"messages"},  # a log that was damaged in the database
    # A change that waited for a cold cache is blamed on the cold cache.
    "cache_expired": {"format", "model", "settings", "tools", "system", "messages"},
}


class Expected(NamedTuple):
    why: str
    times: int = 1
    purpose: str = "turn"
    counted: bool = True


def check(declared, found, booked):
    """Fail unless the breaks found are those declared, each booked with a cause that explains its bytes.

    `booked` has the ledger's cause by session and response. A refused or erased request is not in it.
    """
    report = f"declared {declared}, found {[(request.purpose, reason) for request, reason in found]}"
    purposes, uncounted = Counter(), Counter()
    for expected in declared:
        purposes[expected.purpose] += expected.times
        uncounted[expected.purpose] += 0 if expected.counted else expected.times
    assert Counter(request.purpose for request, _ in found) == purposes, report

    unexplained, unbooked = Counter(), Counter()
    for request, reason in found:
        key, segment = (request.session_id, request.response_id), _segment(reason)
        if key not in booked:
            unbooked[request.purpose] += 1
        elif segment not in EXPLAINS.get(booked[key], ()):
            unexplained[request.purpose] += 1
            report += f"; the ledger gives {booked[key]} for a change in {segment}"
    assert unexplained <= uncounted <= unexplained + unbooked, f"not booked as declared: {report}"


def unaccounted(found, causes):
    """Return the breaks whose request has no declared cause that explains its bytes."""
    return [
        (request, reason)
        for request, reason in found
        if not any(_segment(reason) in EXPLAINS[cause] for cause in causes.get(request, ()))
    ]


def divergence(earlier, later):
    """Return the first segment that differs, with an excerpt, or None if `later` extends `earlier`."""
    if earlier.format != later.format:
        return f"format: {earlier.format} became {later.format}"
    (old_head, old_messages), (new_head, new_messages) = _segments(earlier), _segments(later)
    for name in old_head | new_head:
        if found := _difference(name, old_head.get(name, b""), new_head.get(name, b"")):
            return found
    if old_messages and (_is_inline_system(old_messages[-1]) or _is_placeholder(earlier, old_messages[-1])):
        old_messages.pop()
    for index, old in enumerate(old_messages):
        if index == len(new_messages):
            return f"messages[{index}]: missing; {len(old_messages)} messages became {index}"
        if found := _difference(f"messages[{index}]", old, new_messages[index]):
            return found
    return None


def breaks(requests, uncommitted=frozenset()):
    """Return each request that does not extend its session's last answered turn or warming, with the reason.

    `uncommitted` names turns that the provider answered but the service never stored.
    """
    found = []
    asked, answered = defaultdict(list), defaultdict(list)
    unanswered_break = {}
    for request in requests:
        session = request.session_id
        if session is None or request.status == 413:  # an oversized body is recorded cut short
            continue
        if request.purpose == "turn":
            asked[session].append(request)
        # A title delays no turn, so later ones may overtake it. It may also follow a reply that was stopped.
        if request.purpose == "title" and any(divergence(each, request) is None for each in asked[session]):
            continue
        reason = _against(answered[session], request, uncommitted)
        if reason and not _repeats(unanswered_break.get(session), request, reason):
            found.append((request, reason))
        if reason and not request.answered:
            unanswered_break[session] = (request, reason)
        if (request.purpose == "turn" and request.answered) or has_warmed(request):
            answered[session].append(request)
            unanswered_break.pop(session, None)
    return found


def has_warmed(request):
    return request.purpose == "warm" and request.status == 200 and request.error is None


def _segment(reason):
    return re.match(r"\w+", reason)[0]


def _against(answered, request, uncommitted):
    for earlier in reversed(answered):
        reason = divergence(earlier, request)
        lost = earlier.turn_id in uncommitted and earlier.turn_id != request.turn_id
        if not (reason and lost and reason.startswith("messages")):
            return reason
    return None


def _repeats(previous, request, reason):
    """Return whether an unanswered request has already made this break, as before a retry."""
    if previous is None:
        return False
    failed, failed_reason = previous
    return divergence(failed, request) is None or (
        failed.turn_id != request.turn_id and failed_reason == reason
    )


def _segments(request):
    """Return the raw bytes of everything before the history, by name, and of each message."""
    try:
        fields = {
            k: bytes(v) for k, v in msgspec.json.decode(request.body, type=dict[str, msgspec.Raw]).items()
        }
        history = fields.get("messages") or fields.get("input") or b"[]"
        items = [history]
        if history.startswith(b"["):
            items = [bytes(item) for item in msgspec.json.decode(history, type=list[msgspec.Raw])]
    except ValueError:
        return {"body": request.body}, []
    leading = list(takewhile(_is_system, items))
    system = [fields[name] for name in ("system", "instructions") if name in fields] + leading
    settings = {
        name: value for name, value in sorted(fields.items()) if name not in PER_CALL and name not in CONTENT
    }
    head = {
        "model": fields.get("model", b""),
        **{f"settings ({name})": value for name, value in settings.items()},
        "tools": fields.get("tools", b""),
        "system": b"[%b]" % b",".join(system),
    }
    return head, items[len(leading) :]


def _is_system(raw):
    item = json.loads(raw)
    return isinstance(item, dict) and item.get("role") in ("system", "developer")


def _is_inline_system(raw):
    """Return whether this is a system message for one turn only, on which no cache depends."""
    if MARKER.search(raw) or b"instructions have been updated" in raw:
        return False
    return (
        _is_system(raw)
        or re.search(rb'"<turn_context>\\n<turn_note>[^"]*</turn_context>"\}(\]\})?\Z', raw) is not None
    )


def _is_placeholder(request, raw):
    """Return whether this is the unmarked full stop that stands in for a warming's input."""
    return request.purpose == "warm" and re.search(rb'"(text|content)":"\."\}(\]\})?\Z', raw) is not None


def _difference(name, old, new):
    if old == new:
        return None
    old, new = _unmarked(old), _unmarked(new)
    if old == new:
        return None
    at = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    window = slice(max(at - 30, 0), at + 50)
    return f"{name}: differs at byte {at}: {old[window]!r} became {new[window]!r}"


def _unmarked(raw):
    """Cut out the markers and nothing else: a tool's schema or input may use the same key."""
    for match in reversed(list(MARKER.finditer(raw))):
        shorter = raw[: match.start()] + raw[match.end() :]
        if _without_markers(json.loads(shorter)) == _without_markers(json.loads(raw)):
            raw = shorter
    return raw


def _without_markers(value):
    if isinstance(value, list):
        return [_without_markers(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _without_markers(item) if name in ("content", "output") else item
        for name, item in value.items()
        if name not in MARKERS
    }
