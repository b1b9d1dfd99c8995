"""What is kept of a client's log: for each call to a model, its usage, its time and its ids."""

import sys
from datetime import UTC, datetime
from typing import Any

from app.values.base import Value
from app.values.calls import Usage
from app.values.profile import Kind

MAX_TOKENS = 100_000_000


class BadValue(Exception):
    """A line that reports a call has a count or a time that cannot be right."""


class Setup(Value):
    """What a log records about a request that its cache depends on. None is not recorded."""

    model: str
    cache_key: str | None = None
    version: str | None = None
    """The client's version."""
    prompt: str | None = None
    """The client's own digest of its tools and system prompt."""
    effort: str | None = None


class LoggedCall(Value):
    id: str
    """The same in every line and file that reports this call."""
    reply: str
    """The same in a child conversation's copy of the call, too."""
    conversation: str
    kind: Kind
    at: float
    """When the request was sent."""
    setup: Setup
    usage: Usage
    awaits_tool: bool = False
    after: str | None = None
    """The `reply` of the call before it in its file, or the `conversation` that it was forked from."""
    compacted: bool = False
    """Whether the history was compacted since that call."""
    is_side_call: bool = False
    """Whether it was made for a subagent or for the client itself, so that no person goes on from it."""
    may_be_copy: bool = False
    thinking_budget: int = 0


def label(value: Any) -> str | None:
    """Return a name or an id from a log, or None if the value is not one."""
    return sys.intern(value[:200]) if isinstance(value, str) and value else None


def seconds(timestamp: Any) -> float:
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        raise BadValue from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def counts(usage: Any, *optional: str) -> list[int]:
    """Return a usage's input and output tokens, and then the counts that it may leave out."""
    if not isinstance(usage, dict):
        raise BadValue
    found: list[Any] = [usage.get("input_tokens"), usage.get("output_tokens")]
    found += [0 if usage.get(name) is None else usage[name] for name in optional]
    if not all(type(count) is int and 0 <= count <= MAX_TOKENS for count in found):
        raise BadValue
    return found
