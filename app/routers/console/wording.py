"""Formats figures and times for the console, and words its causes and modes.

Each function here is a filter of the templates.
"""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from itertools import cycle
from typing import get_args
from urllib.parse import quote, urlencode

from app.values.calls import Purpose
from app.values.epochs import Mode
from app.values.guarded import FigureName, Guard, GuardOut
from app.values.money import format_dollars
from app.values.parity import Cause
from app.values.profile import Repair, format_duration
from app.values.rollouts import RolloutOut
from app.values.turns import TurnTiming
from app.values.usage import Rank, UsageQuery

UNKNOWN = "\N{EN DASH}"

CAUSES = {
    Cause.COMPRESSION: "A compaction replaced old history with a summary.",
    Cause.MODEL_SWITCH: "The model or the provider changed.",
    Cause.SYSTEM_PROMPT_REBUILD: "A refresh, new instructions or a recovery changed the system prompt.",
    Cause.TOOLSET_CHANGE: "The tools changed.",
    Cause.SETTINGS_CHANGE: "A setting that is part of the provider's cache key changed.",
    Cause.HISTORY_EDIT: "An earlier message was edited, repaired or removed.",
    Cause.ROUTE_CHANGE: "The session moved to another endpoint.",
    Cause.CACHE_EXPIRED: "The session was idle for longer than the provider keeps a prompt.",
    Cause.PROVIDER_REPORTED_MISS: "The request was intact and in time, yet the provider reused less of it.",
    Cause.UNEXPLAINED: "The request changed and nothing declared why. This is a bug in warmprefix.",
}

RELAYED_CAUSES = CAUSES | {
    Cause.SYSTEM_PROMPT_REBUILD: "The client changed its system prompt.",
    Cause.HISTORY_EDIT: "The client edited or removed an earlier message.",
}

REPAIRS = {
    Repair.MARKERS: "Adds cache markers where the client sent none.",
    Repair.TOOL_ORDER: "Sorts the tools, and spells each one way.",
    Repair.CLOCK: "Moves the time of day out of the system prompt.",
    Repair.BILLING_LINE: "Drops the billing line that Claude Code writes anew in each request.",
    Repair.LIFETIME: "Gives the markers the lifetime that the profile states.",
}

PURPOSES = {
    Purpose.TURN: "Turns",
    Purpose.COMPACTION: "Compactions",
    Purpose.REVIEW: "Reviews",
    Purpose.KEEP_WARM: "Pings",
    Purpose.WARM: "Warmings",
    Purpose.IDLE_SUMMARY: "Idle summaries",
    Purpose.TITLE: "Titles",
    Purpose.AUXILIARY: "Side requests",
    Purpose.PROBE: "Probes",
    Purpose.REHEARSAL: "Rehearsals",
    Purpose.JUDGE: "Judging of rehearsals",
}

RANKS = {
    Rank.COST: "Cost",
    Rank.SAVING: "Saving",
    Rank.LOSS: "Breaks",
    Rank.UNCACHED: "Uncached input",
    Rank.UNPRICED: "Unpriced calls",
}

MODES = {
    Mode.NEXT_TURN: "Each session rebuilds on its next turn, for one miss.",
    Mode.WHEN_COLD: "Each session waits until its cache is lost anyway.",
    Mode.APPEND: "Changed lines are appended as a note. The cache stays.",
    Mode.NEW_SESSIONS: "Running sessions keep the prompt that they have.",
}

GUARDED = {"steps": "5, 25, 100"}
"""What the form of a guarded rollout starts with."""

STATES = {
    "running": ("Running", "open"),
    "complete": ("Complete", "good"),
    "rolled_back": ("Rolled back", "bad"),
    "superseded": ("Superseded", ""),
}

ACTIONS = {
    "start": "Started at {:g}%",
    "widen": "Widened to {:g}%",
    "complete": "Completed",
    "roll_back": "Rolled back from {:g}%",
    "supersede": "Superseded at {:g}%",
}

VERDICTS = {
    "after": ("Better", "good"),
    "before": ("Worse", "bad"),
    "tie": ("The same", ""),
    None: ("No verdict", ""),
}


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def counted(value: float | None, noun: str) -> str:
    return f"{count(value)} {noun}{'' if value == 1 else 's'}"


def compact(value: float | None) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value is not None and value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return count(value)


def dollars(value: float | None) -> str:
    return UNKNOWN if value is None else format_dollars(value).replace("-", "\N{MINUS SIGN}")


def lost(tokens: float | None, usd: float | None) -> str:
    if tokens is None:
        return "loss not reported"
    if not tokens:
        return "no tokens lost"
    return f"{counted(tokens, 'token')}{f' and {dollars(usd)}' if usd else ''} lost"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:+.2f}".replace("-", "\N{MINUS SIGN}")


def duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def period(seconds: float) -> str:
    return format_duration(seconds)


def share(percent: float) -> str:
    return f"{percent:g}%"


def margins(guard: Guard | GuardOut) -> dict[str, str]:
    """Write a guard's margins as the form takes them."""

    def write(name: str, margin: float | None) -> str:
        return "off" if margin is None else f"{margin:g}" if name == "score" else share(100 * margin)

    return {name: write(name, getattr(guard, name)) for name in get_args(FigureName)}


def deadline(rollout: RolloutOut) -> str:
    """Return the deadline that a refresh was given, or nothing."""
    if rollout.due_at is None or rollout.mode is Mode.NEXT_TURN:
        return ""
    return period((rollout.due_at - rollout.created_at).total_seconds())


def timed(timing: TurnTiming) -> str:
    parts = {
        "in all": timing.total_ms,
        "queued": timing.queued_ms or None,
        "to the first token": timing.first_token_ms,
        "in the provider": timing.provider_ms,
        "in tools": timing.tools_ms or None,
    }
    return ", ".join(f"{duration(ms)} {name}" for name, ms in parts.items() if ms is not None)


def moment(at: float | datetime, pattern: str = "%b %d, %H:%M") -> str:
    """Format a time. One without a zone is in UTC."""
    if isinstance(at, datetime):
        return at.strftime(pattern + ("%z" if at.utcoffset() else ""))
    return datetime.fromtimestamp(at, UTC).strftime(pattern)


def iso(at: float) -> str:
    return moment(at, "%Y-%m-%dT%H:%M:%S")


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def with_query(path: str, fields: Mapping[str, object] | None = None, **more: object) -> str:
    """Add a query string to a path, without the fields that are None or empty."""
    given = {name: value for name, value in {**(fields or {}), **more}.items() if value}
    return f"{path}?{urlencode(given, safe=':')}"


def profile_path(name: str) -> str:
    return f"/console/profiles/{quote(name, safe='')}"


def parameters(query: UsageQuery) -> dict[str, str]:
    """Return the query parameters that ask for the same calls of the ledger again."""
    times = {"since": query.since, "until": query.until}
    named = {
        name: getattr(query, name) for name in ("tenant", "profile", "user", "client", "cause", "purpose")
    }
    named |= {"session": query.session_id} | {name: iso(at) for name, at in times.items() if at is not None}
    return {name: value for name, value in named.items() if value is not None}


def labelled(rows: str, columns: Sequence[str]) -> str:
    """Give each cell in this HTML its column's name, which a narrow screen shows in place of the head."""
    names = cycle(columns)
    return re.sub("<td", lambda _: f'<td data-label="{escape(next(names))}"', rows)


def short(identifier: str) -> str:
    """Shorten an id to its kind and its end, since ids of the same age begin alike."""
    return f"{identifier.partition('_')[0]}_\N{HORIZONTAL ELLIPSIS}{identifier[-8:]}"
