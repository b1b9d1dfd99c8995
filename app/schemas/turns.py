"""The bodies of the native API's turn routes, and their replies."""

import hashlib
from datetime import datetime
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field

from app.errors import Invalid
from app.schemas.common import Body, Name, UsageOut
from app.schemas.options import OptionsIn
from app.schemas.parts import PartIn, parts_of
from app.schemas.tools import ApprovalIn, ToolCallOut, ToolResultIn, ToolsIn, tools_of
from app.services.prefix.setup_changes import SetupChange
from app.services.sessions.service import NewSession
from app.services.turns.cuts import Consent
from app.services.turns.request import Idempotency, OnBusy, TurnRequest
from app.values.base import dumps
from app.values.calls import Usage
from app.values.parity import Cause, Segment
from app.values.prefix import Choices
from app.values.replies import Out
from app.values.sessions import DEFAULT, Setup
from app.values.turns import Feedback, Status, Turn, TurnInput

_NO_CHOICES = Choices()
"""A turn always states its choices, so that those of an earlier one never stick."""
_METADATA = "Stored and shown. The model never sees it."
_UNTIL_ANSWERED = "What the turn was sent. Null once that has joined the history."


class _TurnBody(Body):
    input: str | list[PartIn] | None = None
    client_id: Name | None = Field(
        default=None, description="Your own id for the input, which its message in the transcript keeps."
    )
    context: dict[Name, str | bool | int | float | None] | None = Field(
        default=None,
        description="Facts for this turn. The model sees them, and the transcript's text does not.",
    )
    options: OptionsIn | None = None
    metadata: dict[str, Any] | None = Field(default=None, description=_METADATA)
    stream: bool = False
    on_busy: OnBusy = "queue"

    def _request(self, given: TurnInput, change: SetupChange, scope: str, key: str | None) -> TurnRequest:
        """Build the request. `scope` is what it was sent to, which an idempotency key is bound to as well."""
        idempotency = None
        if key is not None:
            asked = self.model_dump(exclude={"stream", "on_busy"}, exclude_defaults=True)
            for result in asked.get("tool_results") or ():
                result.setdefault("content", None)  # as in the keys that the first release stored
            digest = hashlib.sha256(dumps(scope) + msgspec.json.encode(asked, order="sorted")).hexdigest()
            idempotency = Idempotency(key, digest[:32])
        request = TurnRequest(
            given, change, self.stream, self.on_busy, idempotency, metadata=self.metadata or {}
        )
        return self.options.applied_to(request) if self.options else request


class SetupIn(Body):
    """What a turn, or the warming before it, may change in its session."""

    model: Name | None = Field(default=None, description="The model for this turn and later ones.")
    tools: ToolsIn | None = Field(
        default=None, description="Replaces the client's tools at the pin's next update."
    )

    def _setup_change(self) -> SetupChange:
        return SetupChange(model=self.model, tools=tools_of(self.tools))


class KeyIn(SetupIn):
    """Names a conversation key, and describes the session that it gets if it has none."""

    key: Name = Field(description="The conversation's name in the frontend, such as a chat's id.")
    profile: Name = DEFAULT
    user: Name | None = None
    instructions: str | None = Field(
        default=None, description="Kept for later turns. A change causes no break."
    )
    toolsets: list[Name] | None = Field(
        default=None, description="Kept for later turns, and pinned like `tools`."
    )
    metadata: dict[str, Any] | None = Field(default=None, description=_METADATA)

    def new(self) -> NewSession:
        setup = Setup(self.instructions or "", toolsets=self._setup_change().toolsets)
        return NewSession(self.profile, self.user, setup, self.metadata or {}, self.key)

    def _setup_change(self) -> SetupChange:
        toolsets = None if self.toolsets is None else tuple(self.toolsets)
        return super()._setup_change().replace(appended_instructions=self.instructions, toolsets=toolsets)


class TurnIn(SetupIn, _TurnBody):
    tool_results: list[ToolResultIn] | None = None
    approvals: list[ApprovalIn] | None = None

    def request(self, scope: str, idempotency_key: str | None) -> TurnRequest:
        results = tuple(result.value() for result in self.tool_results or ())
        decisions = tuple(approval.value() for approval in self.approvals or ())
        given = TurnInput(
            parts_of(self.input), results, self.context or {}, decisions, client_id=self.client_id
        )
        if not (given.parts or results or decisions):
            raise Invalid("empty_turn", "input is empty. Send input, tool_results or approvals.")
        if self.client_id and not given.parts:
            raise Invalid("empty_turn", "client_id names the turn's input, and there is none.")
        return self._request(given, self._setup_change().replace(choices=_NO_CHOICES), scope, idempotency_key)


class KeyedTurnIn(KeyIn, TurnIn):
    """A turn for a conversation key. A session that this turn starts takes its `metadata` too."""


class RegenerateIn(_TurnBody):
    """A regeneration. It reuses each of `input`, `client_id`, `context` and `metadata` that it leaves out."""

    discard_later: bool = Field(
        default=False, description="Remove the questions that followed. An edit does so without it."
    )
    discard_effects: bool = Field(
        default=False, description="Remove the tools that ran, which may then run again. Needs an API key."
    )

    def consent(self) -> Consent:
        return Consent(self.discard_later, self.discard_effects)

    def request(self, scope: str, idempotency_key: str | None) -> TurnRequest:
        given = TurnInput(parts_of(self.input), context=self.context or {}, client_id=self.client_id)
        if self.input is not None and not given.parts:
            raise Invalid("empty_turn", "input is empty. Leave it out to send the same input again.")
        return self._request(given, SetupChange(choices=_NO_CHOICES), scope, idempotency_key)


class FeedbackIn(Body):
    score: float = Field(ge=-1, le=1, strict=True)
    comment: str | None = Field(default=None, max_length=10_000, pattern=r"^[^\x00]*$")

    def value(self) -> Feedback:
        return Feedback(self.score, self.comment)


class FeedbackOut(BaseModel):
    score: float
    comment: str | None


class ScoredTurnOut(Out):
    session_id: str
    turn_id: str
    tenant: str
    profile: str
    user: str | None
    version: str | None = Field(description="The profile's version that the model had.")
    status: Status
    score: float
    comment: str | None
    input: str = Field(description="The text of the user's message that the reply answers.")
    reply: str = Field(description="Empty if the turn ended without one.")
    created_at: datetime = Field(description="When the turn began.")


class DivergenceOut(BaseModel):
    segment: Segment
    offset: int | None = Field(description="Bytes into the segment; null if the earlier bytes are lost.")


class CacheOut(BaseModel):
    prefix: Literal["new", "extended", "changed"]
    rebuilt: bool
    cause: Cause | None
    also: list[Cause]
    lost_tokens: int | None
    divergence: DivergenceOut | None
    diagnostics: dict[str, Any] | None = Field(
        default=None,
        exclude_if=lambda given: given is None,
        description="The provider's own account of a miss, in its own shape. Absent if it gave none.",
    )


class NoticeOut(Out):
    id: str
    text: str
    created_at: datetime


class TurnErrorOut(BaseModel):
    status: int
    code: str
    detail: str
    limit: str | None = Field(
        default=None, exclude_if=lambda limit: limit is None, description="The setting that was reached."
    )


class TimingOut(BaseModel):
    """Where a turn's time went, in whole milliseconds, up to its last commit."""

    queued_ms: int = Field(description="Waiting behind other turns of the session.")
    first_token_ms: int | None = Field(description="From the turn's arrival. Null unless it was streamed.")
    provider_ms: int = Field(description="In the turn's own model calls, retries included.")
    tools_ms: int = Field(description="In tools that the service ran.")
    total_ms: int


class TurnOut(BaseModel):
    id: str
    session_id: str
    model: str | None
    epoch: int | None
    version: str | None = Field(description="The profile's version that the model had.")
    status: Status
    stop_reason: (
        Literal[
            "end",
            "tools",
            "length",
            "refusal",
            "step_limit",
            "paused",
            "invalid_output",
            "cancelled",
            "other",
        ]
        | None
    )
    text: str
    tool_calls: list[ToolCallOut] = Field(description="The calls that the client has to answer.")
    approvals: list[ToolCallOut] = Field(description="The calls that wait for a person's decision.")
    usage: UsageOut
    cache: CacheOut | None = Field(description="Null until a reply is committed.")
    timing: TimingOut | None = Field(description="Null until a reply is committed or the turn ends.")
    notices: list[NoticeOut]
    error: TurnErrorOut | None
    input: str | list[dict[str, Any]] | None = Field(description=_UNTIL_ANSWERED)
    client_id: str | None = Field(description=_UNTIL_ANSWERED)
    tool_results: list[dict[str, Any]] | None = Field(description=_UNTIL_ANSWERED)
    context: dict[str, Any] | None = Field(description=_UNTIL_ANSWERED)
    metadata: dict[str, Any]
    feedback: FeedbackOut | None
    replaced_by: str | None = Field(
        description="The turn that regenerated or retried it, or that carried its input."
    )
    created_at: datetime

    @classmethod
    def of(cls, turn: Turn) -> "TurnOut":
        outcome, given = turn.outcome, turn.input
        parts = msgspec.to_builtins(given.parts) if given and given.parts else None
        fields = msgspec.structs.asdict(turn) | msgspec.structs.asdict(outcome)
        fields |= {
            "usage": outcome.usage or Usage(),
            "input": parts[0]["text"] if parts and len(parts) == 1 and "text" in parts[0] else parts,
            "client_id": given and given.client_id,
            "tool_results": msgspec.to_builtins(given.results) if given and given.results else None,
            "context": given.context if given and given.context else None,
        }
        return cls.model_validate(fields, from_attributes=True)
