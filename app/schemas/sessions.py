"""Sessions and their prompts."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, Field

from app.schemas.common import Body, Name, UsageOut
from app.schemas.tools import ToolCallOut, ToolChangesOut, ToolOut, ToolsIn, tools_of
from app.services.prefix.boundary import PromptState, prompt_state
from app.services.prefix.instructions import wanted
from app.services.sessions.edits import SessionChange
from app.services.sessions.maintenance import PromptView
from app.services.sessions.service import NewSession
from app.values.epochs import Mode
from app.values.parity import Cause
from app.values.sessions import DEFAULT, Session, Setup

Title = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00]*$")]


class SessionIn(Body):
    profile: Name = DEFAULT
    user: Name | None = Field(default=None, description="Whose memory and learned skills the session uses.")
    instructions: str | None = None
    model: Name | None = None
    tools: ToolsIn | None = None
    toolsets: list[Name] | None = Field(default=None, description="Default: all that the profile offers.")
    title: Title | None = None
    metadata: dict[str, Any] | None = None

    def new(self) -> NewSession:
        setup = Setup(
            instructions=self.instructions or "",
            model=self.model,
            tools=tools_of(self.tools) or (),
            toolsets=None if self.toolsets is None else tuple(self.toolsets),
        )
        return NewSession(self.profile, self.user, setup, self.metadata or {}, title=self.title or None)


class SessionPatch(Body):
    """Changes to a session. A field that is left out stays as it is, and null clears one."""

    title: Title | None = None
    metadata: dict[str, Any] | None = Field(default=None, description="Replaces all the old metadata.")
    instructions: str | None = None
    mode: Literal["append", "when_cold", "next_turn"] = Field(
        default="append", description="How new instructions reach the model."
    )

    def change(self) -> SessionChange:
        given, labels = self.model_fields_set, {"title": self.title or None, "metadata": self.metadata or {}}
        return SessionChange(
            {name: value for name, value in labels.items() if name in given},
            (self.instructions or "") if "instructions" in given else None,
            Mode(self.mode),
        )


class ForkIn(Body):
    turn_id: Name | None = Field(default=None, description="The last turn kept. Default: the newest.")


class RewindIn(Body):
    turn_id: Name = Field(description="The last turn kept.")


class TotalsOut(UsageOut):
    turns: int
    compactions: int


class SessionOut(BaseModel):
    id: str
    tenant: str
    profile: str
    user: str | None
    key: str | None
    chat_id: str | None = Field(description="The id of its chat on `/ai-sdk`.")
    parent_id: str | None
    kind: Literal["native", "relay"] = Field(
        description="A `relay` session holds only figures, since its client keeps the history."
    )
    status: Literal["open", "ended"]
    epoch: int
    version: str | None = Field(description="Null until the first turn builds the prompt.")
    tool_calls: list[ToolCallOut] = Field(description="The calls that the client has to answer.")
    approvals: list[ToolCallOut] = Field(description="The calls that wait for a person's decision.")
    totals: TotalsOut
    title: str | None
    title_pending: bool = Field(description="Whether the model is being asked for a title.")
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, session: Session) -> "SessionOut":
        state = session.state
        counts = {"turns": state.turns, "compactions": state.compactions}
        fields = msgspec.structs.asdict(session) | {
            "epoch": state.epoch,
            "version": state.version,
            "tool_calls": state.awaited,
            "approvals": state.approvals,
            "title_pending": session.title_state == "pending",
            "totals": msgspec.structs.asdict(session.totals) | counts,
        }
        return cls.model_validate(fields, from_attributes=True)


class CompactedOut(BaseModel):
    compacted: bool
    compactions: int
    tokens_before: int
    tokens_after: int = Field(description="The estimated size of the prompt afterwards.")
    detail: str | None = Field(description="Why nothing was compacted.")


class PendingOut(BaseModel):
    epoch: int | None
    version: str | None
    due_at: datetime | None
    tools: ToolChangesOut
    instructions: str | None = Field(description="New instructions that the prompt does not have yet.")
    causes: list[Cause] = Field(description="Changes that are stored and that the next request will report.")


class PromptOut(BaseModel):
    state: PromptState
    version: str | None
    epoch: int
    system: list[str] = Field(description="The static block, then the session block.")
    tools: list[ToolOut]
    settings: dict[str, Any]
    pending: PendingOut

    @classmethod
    def of(cls, view: PromptView) -> "PromptOut":
        prefix, state, pending = view.conversation.prefix, view.conversation.state, view.pending
        setup, settings = view.conversation.setup, {}
        if prefix is not None:
            pinned = prefix.settings
            settings = {"kind": pinned.kind, "model": pinned.model, "headers": pinned.headers}
            settings |= {"fields": msgspec.json.decode(pinned.fields)}
        fields = {
            "state": prompt_state(view.conversation),
            "version": state.version,
            "epoch": state.epoch,
            "system": [prefix.static, prefix.session] if prefix else [],
            "tools": prefix.pin.tools if prefix else [],
            "settings": settings,
            "pending": {
                "epoch": pending and pending.epoch,
                "version": pending and pending.version,
                "due_at": (pending and pending.due_at) or None,
                "tools": view.pending_tools,
                "instructions": None if wanted(setup) == setup.instructions else wanted(setup),
                "causes": list(dict.fromkeys(declared.cause for declared in state.declared)),
            },
        }
        return cls.model_validate(fields, from_attributes=True)
