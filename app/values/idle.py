"""Idle time: the pauses between a conversation's requests, and what policies for them would cost."""

import math

from app.values.base import Value


class Pause(Value):
    seconds: float
    """Its length, from the start of one request to the start of the next, or until now."""
    awaits_tool: bool
    returned: bool
    """Whether it ended with a request that could have read the cache."""


class Summary(Value):
    text: str
    tail: int
    """The position in the log of the first entry that stays as it is."""


class TracedRequest(Value):
    """One request of a recorded conversation. Sizes are in tokens."""

    seconds: float
    input: int
    reusable: int
    """How much of it repeats the start of the request before."""
    shared: int
    """The size of the tools and the system prompt."""
    output: int
    awaits_tool: bool
    """Whether its reply called a tool."""
    cached_when_cold: int = 0
    """The tokens that it reads from cache even if its own session's cache has expired."""


class Trace(Value):
    """A conversation on one model."""

    requests: tuple[TracedRequest, ...]
    until: float = math.inf
    """When the record ends, on the requests' clock."""
    owned: bool = True
    """Whether the service holds the history, and so could summarise it."""


class PolicyCost(Value):
    name: str
    cost_usd: float
    pings: int
    summaries: int
    settings: str | None
    """The lines of `profile.toml` that choose it."""


class IdleSpend(Value):
    """What pings or idle summaries really cost and saved."""

    calls: int = 0
    cost_usd: float = 0
    saved_usd: float = 0
    """What later turns would have cost more without them, before their own cost is taken off."""

    def __add__(self, other: "IdleSpend") -> "IdleSpend":
        return IdleSpend(
            self.calls + other.calls, self.cost_usd + other.cost_usd, self.saved_usd + other.saved_usd
        )


class Advice(Value):
    profile: str
    sessions: int
    requests: int
    policies: tuple[PolicyCost, ...]
    best: str | None
    skipped_requests: int = 0
    """The requests that were left out, because their model has no known price or cache lifetime."""
    pings: IdleSpend | None = None
    summaries: IdleSpend | None = None
    """What real summaries cost and saved. Like `pings`, it is None unless the advice is on the ledger."""
