"""Sessions, their transcripts and their prompts."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field

from app.schemas.common import Body, Name, UsageOut, moment
from app.schemas.tools import ToolCallOut, ToolChangesOut, ToolOut, ToolsIn, tools_of
from app.services.prefix.boundary import PromptState, prompt_state
from app.services.sessions.maintenance import PromptView
from app.services.sessions.service import NewSession
from app.values.messages import Role
from app.values.parity import Cause
from app.values.sessions import DEFAULT, Session, Setup, TranscriptRow


class SessionIn(Body):
    profile: Name = DEFAULT
    user: Name | None = Field(default=None, description="Whose memory and learned skills the session uses.")
    instructions: str | None = None
    model: Name | None = None
    tools: ToolsIn | None = None
    toolsets: list[Name] | None = Field(default=None, description="Default: all that the profile offers.")
    metadata: dict[str, Any] | None = None

    def new(self) -> NewSession:
        setup = Setup(
            instructions=self.instructions or "",
            model=self.model,
            tools=tools_of(self.tools) or (),
            toolsets=None if self.toolsets is None else tuple(self.toolsets),
        )
        return NewSession(self.profile, self.user, setup, self.metadata or {})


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
    parent_id: str | None
    kind: Literal["native", "relay"] = Field(
        description="`relay`: the figures of a client's own conversation."
    )
    status: Literal["open", "ended"]
    epoch: int
    version: str | None = Field(description="Null until the first turn builds the prompt.")
    tool_calls: list[ToolCallOut] = Field(description="The calls that the client has to answer.")
    totals: TotalsOut
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, session: Session) -> "SessionOut":
        state = session.state
        totals = msgspec.structs.asdict(session.totals) | {
            "turns": state.turns,
            "compactions": state.compactions,
        }
        fields = msgspec.structs.asdict(session) | {
            "epoch": state.epoch,
            "version": state.version,
            "tool_calls": state.awaited,
            "totals": totals,
            "created_at": moment(session.created_at),
            "updated_at": moment(session.updated_at),
        }
        return cls.model_validate(fields, from_attributes=True)


class MessageOut(BaseModel):
    role: Role
    text: str
    turn_id: str | None
    images: list[str] = Field(description="Each image's URL, or the media type of an inline one.")
    tool_calls: list[ToolCallOut]
    tool_call_id: str | None
    is_error: bool
    created_at: datetime

    @classmethod
    def of(cls, line: TranscriptRow) -> "MessageOut":
        fields = msgspec.structs.asdict(line.message) | {
            "turn_id": line.turn_id,
            "created_at": moment(line.created_at),
        }
        return cls.model_validate(fields, from_attributes=True)


class CompactedOut(BaseModel):
    compacted: bool
    compactions: int
    tokens_before: int
    tokens_after: int = Field(description="An estimate.")
    detail: str | None = Field(description="Why nothing was compacted.")


class PendingOut(BaseModel):
    epoch: int | None
    version: str | None
    due_at: datetime | None
    tools: ToolChangesOut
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
        settings = {}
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
                "due_at": moment(pending.due_at) if pending and pending.due_at else None,
                "tools": view.pending_tools,
                "causes": list(dict.fromkeys(declared.cause for declared in state.declared)),
            },
        }
        return cls.model_validate(fields, from_attributes=True)
