"""A session: who owns it, where its conversation stands, and what its transcript shows."""

from typing import Any, Literal

from msgspec import field

from app.errors import Conflict, Problem
from app.values.attachments import Attached
from app.values.base import Value
from app.values.calls import Usage
from app.values.epochs import Mode
from app.values.messages import Role, Tool, ToolCall, ToolResult
from app.values.parity import Baseline, Declared
from app.values.prefix import Choices
from app.values.profile import Kind
from app.values.warming import Warming

DEFAULT = "default"
"""The name of the tenant and of the profile that a request means when it names none."""


class Browser(Value):
    """An end user's page, whether it holds a JWT, a user token or a session token."""

    user: str | None
    """None only for the token of a session that has no user."""
    profile: str
    session_id: str | None = None
    """The one session to which a session token is narrowed."""
    may_approve: bool = False

    def require_own(self, *, user: object, profile: object = None) -> None:
        """Refuse a request that names another user or profile than the token's."""
        for name, named, own in (("user", user, self.user), ("profile", profile, self.profile)):
            if named not in (None, own):
                raise Problem(403, "token_not_allowed", f"{name}: this token is for another {name}.")

    def require_approver(self) -> None:
        if not self.may_approve:
            detail = (
                "approvals: this token may not approve. Set `approve` when you ask for it, or in [users]."
            )
            raise Problem(403, "token_not_allowed", detail)


class Caller(Value):
    tenant: str | None
    """The tenant, or None for an admin who has not chosen one and so sees all."""
    admin: str | None = None
    """The admin key's name."""
    browser: Browser | None = None
    """Set if the caller is an end user, and not the application."""
    key_id: str | None = None
    """The stored key that the caller sent, or that asked for the caller's token."""

    @property
    def own_tenant(self) -> str:
        """The tenant in which this caller creates things."""
        return self.tenant or DEFAULT

    def owns(self, session: "Session") -> bool:
        """Whether the session is this caller's to use."""
        if self.tenant not in (None, session.tenant):
            return False
        if (browser := self.browser) is None:
            return True
        if browser.session_id is not None:
            return browser.session_id == session.id
        return (session.user, session.profile, session.kind) == (browser.user, browser.profile, "native")


class InstructionUpdate(Value):
    """Instructions that were changed after the session began."""

    text: str
    mode: Mode
    noted: str | None = None
    """The instructions that notes appended to the history have told the model of."""


class Setup(Value):
    """The instructions, model and tools that the client chose. The prefix takes them at a boundary."""

    instructions: str = ""
    model: str | None = None
    choices: Choices = Choices()
    tools: tuple[Tool, ...] = ()
    toolsets: tuple[str, ...] | None = None
    """The toolsets to use, or None for all that the profile offers."""
    update: InstructionUpdate | None = None
    """New instructions, which replace `instructions` when the prompt is next built."""
    has_frontend: bool = True
    """Whether the newest turn's client runs the profile's `[client_tools]` and shows the session's title."""


class OpenCall(Value):
    """A tool call in the log whose result is not in the log yet."""

    call: ToolCall
    for_client: bool = False
    result: ToolResult | None = None
    approval: Literal["pending", "approved", "denied"] | None = None
    reason: str = ""
    """The reason that came with a person's decision."""
    shown: bool = False
    """Whether the transcript has its result."""
    harmless: bool = False
    """Whether it is known to change nothing: it was not run, or its tool is read-only."""

    @property
    def effect(self) -> bool:
        """Whether the service may have changed something by running it."""
        return not (self.for_client or self.harmless or self.approval == "pending")

    @property
    def runs_now(self) -> bool:
        """Whether the service has yet to run it, and needs nobody's approval for that."""
        return not (self.for_client or self.result or self.approval)


class State(Value):
    """A conversation's current state. Each turn keeps a copy, which is all that a fork or rewind needs."""

    setup: str
    """The block that holds the `Setup`."""
    prefix: str | None = None
    """The block that holds the `Prefix`."""
    version: str | None = None
    kind: Kind | None = None
    """The provider for which the log is written."""
    generation: int = 0
    length: int = 0
    last_message_number: int = field(default=0, name="said")
    """The number of the transcript's newest message."""
    turns: int = 0
    """How many turns have completed."""
    last_turn: str | None = None
    started: bool = False
    """Whether `on_session_start` has fired."""

    applied_epoch: int = field(default=0, name="stamp")
    """The epoch that the prefix reflects."""
    checked_epoch: int = field(default=0, name="seen")
    """The epoch up to which no refresh is pending for this session."""
    noted_epoch: int = 0
    noted_version: str | None = None
    """The version that notes appended to the history have told the model of."""

    baseline: Baseline | None = None
    declared: tuple[Declared, ...] = ()
    rebuilt: bool = False
    """Whether the prompt was rebuilt. Like `declared`, the next committed reply reports it."""

    affinity: str | None = None
    """Another lineage, whose cache key and endpoint the session uses because it began with the same bytes."""
    cached_length: int = 0
    """After an import or an edit, until the next reply: how many entries an earlier request began with."""

    round: tuple[OpenCall, ...] = ()
    opening_note: str | None = None
    compactions: int = 0
    compacted_at: float | None = None
    compact_after: int = 0
    """The log length before which no automatic compaction is tried, after one has failed."""
    checked_erasure: str | None = None
    """The latest erasure that the prompt is known to respect."""
    warming: Warming | None = None
    """The newest warming, until a reply follows it."""

    @property
    def epoch(self) -> int:
        """The newest epoch that the model knows of."""
        return max(self.applied_epoch, self.noted_epoch)

    @property
    def newest_note(self) -> str | None:
        """The version that the model was told of by a note, unless its prompt is newer than that."""
        return self.noted_version if self.noted_epoch >= self.applied_epoch else None

    @property
    def will_break(self) -> bool:
        """Whether the next request will not extend the last committed one, or there is none."""
        last = self.baseline and (self.baseline.prefix, self.baseline.generation)
        return bool(self.declared) or last != (self.prefix, self.generation)

    @property
    def unchanged_length(self) -> int:
        """How many entries the log shares with the last committed request, as far as that is known."""
        baseline = self.baseline
        return baseline.length if baseline and baseline.generation == self.generation else self.cached_length

    @property
    def awaits_client(self) -> bool:
        """Whether a tool's result or a person's decision has yet to be sent."""
        return bool(self.awaited or self.approvals)

    @property
    def awaited(self) -> tuple[ToolCall, ...]:
        """The calls that the client has to answer."""
        return tuple(open_call.call for open_call in self.round if open_call.for_client)

    @property
    def approvals(self) -> tuple[ToolCall, ...]:
        """The calls that wait for a person's decision."""
        return tuple(open_call.call for open_call in self.round if open_call.approval == "pending")


class Session(Value, kw_only=True):
    id: str
    tenant: str
    profile: str
    user: str | None
    key: str | None = None
    chat_id: str | None = None
    """The id that a page gave it, which is unique among its user's sessions on the profile."""
    lineage: str
    bucket: int
    """Its place among a canary's shares, from 0 to 9,999: that of its user, or else of its lineage."""
    parent_id: str | None = None
    status: Literal["open", "ended"] = "open"
    metadata: dict[str, Any]
    created_at: float
    started_at: float
    """The date in the prompt, which a fork inherits."""
    updated_at: float
    touched_at: float | None = None
    """When the provider last read this session's prefix, side requests included."""
    revision: int = 1
    state: State
    totals: Usage = Usage()
    """The sum of the figures that providers reported."""
    kind: Literal["native", "relay"] = "native"
    title: str | None = None
    title_state: Literal["pending", "settled"] | None = None
    """It is settled once a person or the model has had its say, even if that left no title."""
    had_token: bool = False
    """Whether it has no user and a session token was issued for it."""
    latest_erasure: str | None = None
    """The latest erasure of its user's memory or of a learned skill."""

    @property
    def affinity(self) -> str:
        """The id that decides its cache key and its endpoint."""
        return self.state.affinity or self.lineage

    def require_native(self) -> None:
        if self.kind == "relay":
            detail = "This session only records a relayed conversation, whose history is with its client."
            raise Conflict("relay_session", detail)


RunBy = Literal["client", "server", "nobody"]
"""Who answers a call. The server may do so with a refusal, and nobody runs a malformed call."""


class TranscriptCall(ToolCall):
    """A tool call with what became of it. Earlier releases recorded neither field."""

    run_by: RunBy | None = None
    needs_approval: bool = False


class Approval(Value):
    """A person's decision about a call, which the transcript keeps with the call's result."""

    approved: bool
    reason: str = ""


class TranscriptMessage(Value):
    """A message of the transcript."""

    role: Role
    text: str
    images: tuple[str, ...] = ()
    """Each image's URL or media type, in a message that an earlier release stored. Nothing fills it."""
    context: dict[str, Any] = {}
    tool_calls: tuple[TranscriptCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    attachments: tuple[Attached, ...] = ()
    """Its images and documents. A message that the first release stored has only `images`."""
    effect: bool | None = None
    """`OpenCall.effect`, if this is a server tool's result. Earlier releases did not record it."""
    client_id: str | None = None
    """The client's own id for an input."""
    reasoning: str = ""
    """The readable part of the reasoning before a reply."""
    approval: Approval | None = None

    def without_content(self) -> "TranscriptMessage":
        """Return it as it is stored, without its attachments' bytes. The result still equals this message."""
        if not self.attachments:
            return self
        return self.replace(attachments=tuple(each.replace(content=b"") for each in self.attachments))


class TranscriptRow(Value):
    """A message in its place in the transcript."""

    number: int
    turn_id: str | None
    created_at: float
    message: TranscriptMessage

    @property
    def id(self) -> str:
        return message_id(self.number)

    @property
    def id_for_client(self) -> str:
        """The id that the client gave it, or else its own."""
        return self.message.client_id or self.id


def message_id(number: int) -> str:
    return f"msg_{number}"


class Notice(Value):
    id: str
    text: str
    created_at: float
