"""A turn's record, and the ledger's record of a model call."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import field

from app.errors import Problem
from app.values.base import Value
from app.values.calls import Purpose, Sampling, Usage
from app.values.messages import Part, ToolCall, ToolResult
from app.values.parity import Excerpt, Verdict
from app.values.sessions import Notice
from app.values.shapes import Shape

KEY_IS_SPENT = (
    "Part of this turn is in the history, so its Idempotency-Key is spent. "
    "Regenerate it or go on with a new message, under a new key."
)
BETWEEN_REPLIES = "\n\n"
"""What joins the texts of a turn's replies."""
_NO_FAULT_OF_A_VERSION = (
    *("budget_exceeded", "budget_reserved", "profile_not_found"),
    *("shutting_down", "lease_lost", "store_unavailable"),
)
"""The errors that a caller's limits or the service's own troubles cause, whichever version a turn has."""


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    REQUIRES_ACTION = "requires_action"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


class Decision(Value):
    """A person's answer about a call that waits for approval."""

    id: str
    approved: bool
    reason: str = ""

    @property
    def verdict(self) -> Literal["approved", "denied"]:
        return "approved" if self.approved else "denied"


class Feedback(Value):
    score: float
    comment: str | None = None


class FeedbackQuery(Value):
    """Which scored turns to list. None matches any."""

    profile: str | None = None
    version: str | None = None
    max_score: float | None = None


class ScoredTurn(Value):
    """A turn with its feedback, and with the texts that a reader needs to understand it."""

    session_id: str
    turn_id: str
    tenant: str
    profile: str
    user: str | None
    version: str | None
    status: Status
    score: float
    comment: str | None
    input: str
    reply: str
    created_at: float

    @property
    def cursor(self) -> str:
        """Its place in a list. An imported turn keeps its id, so the session's is part of it."""
        return f"{self.turn_id}.{self.session_id}"


class TurnInput(Value):
    parts: tuple[Part, ...] = ()
    results: tuple[ToolResult, ...] = ()
    context: dict[str, Any] = {}
    approvals: tuple[Decision, ...] = ()
    regenerates: str | None = None
    """The turn that this one is to replace. Its input is used if this one has none."""
    interrupts: tuple[str, ...] = ()
    """The turns that this one cancelled. It carries the input of those that had stored nothing."""
    client_id: str | None = None
    """The client's own id for the message that `parts` make."""

    def edited(self, given: "TurnInput") -> "TurnInput":
        """Return it with the parts, context and id of a regeneration, wherever that has its own."""
        return self.replace(
            parts=given.parts or self.parts,
            context=given.context or self.context,
            client_id=given.client_id or self.client_id,
        )


class TurnError(Value):
    status: int
    code: str
    detail: str
    retry_after: float | None = None
    members: dict[str, Any] = {}

    @classmethod
    def of(cls, problem: Problem) -> "TurnError":
        return cls(problem.status, problem.code, problem.detail, problem.retry_after, problem.members)

    @property
    def limit(self) -> str | None:
        """The setting that was reached, if that is the error."""
        return self.members.get("limit")

    def problem(self, turn_id: str) -> Problem:
        members = {**self.members, "turn_id": turn_id}
        return Problem(self.status, self.code, self.detail, retry_after=self.retry_after, **members)


class Notes(Value):
    """The state of the service's notes to the model, before a turn that added one."""

    epoch: int
    version: str | None
    instructions: str | None
    opening: str | None


class Start(Value, array_like=True):
    """Where a turn began, in the log and the transcript of its own checkpoint."""

    length: int
    sent: int
    """How many of those entries the request before it had."""
    number: int
    """The number of the last message before the turn."""
    notes: Notes | None = None


class Unlogged(Value):
    """What a turn's requests held beside the prefix and the log. A rehearsal sends it again."""

    sampling: Sampling = Sampling()
    trailing_system: str = ""
    forced_choice: str | dict[str, Any] | None = None
    """The `tool_choice` of the turn's options, if it held only until a tool was called."""


class Outcome(Value):
    """A turn's result so far. Its text is in the transcript."""

    model: str | None = None
    epoch: int | None = None
    message_range: tuple[int, int] | None = field(default=None, name="said")
    """The first and last transcript message that it committed."""
    stop_reason: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    cache: Verdict | None = None
    notices: tuple[Notice, ...] = ()
    approvals: tuple[ToolCall, ...] = ()
    start: Start | None = None
    """Where the turn began. It is None if the log was rewritten meanwhile, or the first release stored it."""
    unlogged: Unlogged | None = None


class TurnTiming(Value):
    """A turn's times in whole milliseconds. The first token and the total count from its arrival."""

    queued_ms: int
    first_token_ms: int | None
    provider_ms: int
    tools_ms: int
    total_ms: int


class Turn(Value):
    id: str
    session_id: str
    status: Status
    created_at: float
    outcome: Outcome = Outcome()
    error: TurnError | None = None
    input: TurnInput | None = None
    """What the client sent. It is kept here until it joins the log."""
    text: str = ""
    version: str | None = None
    """The version that the model had, by its prompt or by a note."""
    newest_epoch: int | None = None
    """The newest epoch of its profile or session when it began."""
    timing: TurnTiming | None = None
    metadata: dict[str, Any] = {}
    feedback: Feedback | None = None
    replaced_by: str | None = None
    fell_back: bool = False
    """Whether the profile's fallback gave one of its replies."""
    reasoning: str = ""
    """The model's reasoning, which only the replica that ran the turn has."""

    @property
    def counts_as_failure(self) -> bool:
        """Whether it counts against its version: it needed the fallback, or had an error that may be its."""
        if self.error is not None:
            return self.error.code not in _NO_FAULT_OF_A_VERSION
        return self.fell_back and self.status is not Status.CANCELLED

    @property
    def problem(self) -> Problem | None:
        """The error of a failed turn, for its client. If part was committed, it says not to retry."""
        if (error := self.error) is None:
            return None
        committed = self.outcome.message_range is not None
        if committed:
            error = error.replace(detail=f"{error.detail} {KEY_IS_SPENT}", retry_after=None)
        return error.replace(members={**error.members, "committed": committed}).problem(self.id)


class LedgerEntry(Value):
    session_id: str
    turn_id: str | None
    tenant: str
    profile: str
    version: str | None
    epoch: int
    purpose: Purpose
    model: str
    at: float
    usage: Usage
    uncached_cost_usd: float | None
    """What the call would have cost with no cache."""
    response_id: str | None = None
    diagnostics: dict[str, Any] | None = None
    verdict: Verdict | None = None
    """The cache verdict. Only a turn's call whose reply was committed has one."""
    lost_usd: float | None = None
    """What the verdict's lost tokens cost above reading them from cache."""
    excerpt: Excerpt | None = None
    awaits_tool: bool = False
    """Whether the reply called a tool, so that the pause which follows is not a person's."""
    client: str | None = None
    """For a relayed call, the program that made it."""
    estimated: bool = False
    """Whether the provider left part of the usage unreported, so that `usage` is the service's estimate."""
    ping_output_tokens: int | None = 0
    """For a turn's call, the output that one ping of its request buys. It is None if it gets no pings."""
    shape: Shape | None = None
    key: int = 0
    """A number that only this call has, so that it is never booked twice and its estimate can be replaced."""
    base_cost_usd: float | None = None
    """For a stored session's turn, the cost by which versions are compared. See `pricing.base_cost`."""
