"""The document that carries a session to another database. Releases only add optional fields to it.

JSON whose bytes matter is held as text, so a tool that reformats the document changes no request.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app.values.epochs import Mode
from app.values.learning import Target, WrittenBy
from app.values.messages import CLIENT, Role
from app.values.parity import Cause, Timing
from app.values.prefix import REVISION
from app.values.profile import Kind

FORMAT: Literal["warmprefix.session/1"] = "warmprefix.session/1"

Label = Annotated[str, Field(min_length=1, max_length=1024, pattern=r"^[^\x00]*$")]
SessionId = Annotated[str, Field(pattern=r"^ses_[0-9a-z]{20,40}$")]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
Count = Annotated[int, Field(ge=0, le=2_000_000_000)]
Moment = Annotated[float, Field(ge=0, le=10_000_000_000, description="Seconds since 1970.")]


class Piece(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", from_attributes=True)


class ExportedTool(Piece):
    name: Label
    description: str
    parameters: str = Field(description="The JSON Schema, as JSON text.")
    source: Label = CLIENT
    strict: bool = False
    served_as: Label | None = None


class ExportedInstructions(Piece):
    text: str
    mode: Literal[Mode.APPEND, Mode.NEXT_TURN, Mode.WHEN_COLD]
    noted: str | None = None


class ExportedSetup(Piece):
    """The instructions, model, settings and tools that the client chose for the session."""

    instructions: str = ""
    model: Label | None = None
    choices: str = Field("{}", description="Tool choice, response format and effort, as JSON text.")
    tools: list[ExportedTool] = []
    toolsets: list[Label] | None = None
    update: ExportedInstructions | None = Field(None, description="Instructions that were changed later.")


class ExportedPrefix(Piece):
    model: Label
    base_model: Label | None = Field(None, description="The model that `model` stands for.")
    revision: int = Field(0, ge=0, le=REVISION, description="The rules by which its requests are written.")
    static: str | None = Field(None, description="The operator's block. Only an admin's export has it.")
    static_digest: Digest
    session: str
    tools: list[ExportedTool] = []
    on_fallback: bool = Field(False, description="Whether `model` is the profile's fallback.")
    listed_tools: list[ExportedTool] | None = Field(
        None, description="The tools that requests list, where appended updates have changed `tools`."
    )


class ExportedEntry(Piece):
    role: Role
    fragment: str = Field(description="The bytes that the provider received.")
    tokens: Count


class ExportedCall(Piece):
    id: str
    name: str
    arguments: str


class ExportedTranscriptCall(ExportedCall):
    run_by: Literal["client", "server", "nobody"] | None = None
    needs_approval: bool = False


class ExportedApproval(Piece):
    approved: bool
    reason: str = ""


class ExportedText(Piece):
    type: Literal["text"]
    text: str


class ExportedFile(Piece):
    type: Literal["image", "document"]
    url: str = Field(pattern=r"^(?:[hH][tT][tT][pP][sS]?://|data:)")
    name: str = ""
    detail: str = ""


class ExportedResult(Piece):
    id: str
    content: str | list[ExportedText | ExportedFile]
    is_error: bool = False


class ExportedOpenCall(Piece):
    call: ExportedCall
    for_client: bool = False
    result: ExportedResult | None = None
    approval: Literal["pending", "approved", "denied"] | None = None
    reason: str = Field("", description="The reason that came with the decision.")
    shown: bool = Field(False, description="Whether `transcript` has its result.")
    harmless: bool = Field(False, description="Whether it was not run, or its tool is read-only.")


class ExportedAttachment(Piece):
    type: Literal["image", "document"]
    digest: Digest = Field(description="Finds an inline one's bytes in `log` or in `attachments`.")
    offset: Count = 0
    name: str = ""
    url: str = ""
    media_type: str = Field("", max_length=256)


class ExportedMessage(Piece):
    number: Count = Field(0, description="The number in its id. Default: the next one.")
    role: Role
    text: str
    created_at: Moment
    turn_id: Label | None = None
    images: list[str] = []
    context: dict[str, Any] = {}
    tool_calls: list[ExportedTranscriptCall] = []
    tool_call_id: str | None = None
    is_error: bool = False
    attachments: list[ExportedAttachment] = []
    effect: bool | None = Field(None, description="Whether a server's call may have changed something.")
    client_id: Label | None = None
    reasoning: str = ""
    approval: ExportedApproval | None = None


class ExportedTurn(Piece):
    id: Label
    status: Literal["requires_action", "completed", "failed", "cancelled"]
    created_at: Moment
    metadata: dict[str, Any] = {}
    score: float | None = Field(None, ge=-1, le=1)
    comment: str | None = Field(None, pattern=r"^[^\x00]*$")


class ExportedFingerprint(Piece):
    model: Digest
    tools: Digest
    system: Digest
    settings: Digest
    messages: Digest
    size: Count


class ExportedBaseline(Piece):
    """The last request whose reply was stored, against which the next is checked."""

    fingerprint: ExportedFingerprint
    length: Count = Field(description="How many entries of `log` it had; 0 if the log was rewritten since.")
    endpoint: Digest
    at: Moment
    input_tokens: Count | None = None
    held_tokens: Count | None
    response_id: str | None = None
    lifetime: float | None = Field(default=None, gt=0)


class ExportedChange(Piece):
    cause: Literal[
        Cause.COMPRESSION,
        Cause.MODEL_SWITCH,
        Cause.SYSTEM_PROMPT_REBUILD,
        Cause.TOOLSET_CHANGE,
        Cause.SETTINGS_CHANGE,
        Cause.HISTORY_EDIT,
    ]
    timing: Timing


class ExportedState(Piece):
    baseline: ExportedBaseline | None = None
    declared: list[ExportedChange] = []
    round: list[ExportedOpenCall] = []
    turns: Count = 0
    started: bool = False
    noted_version: Label | None = None
    opening_note: str | None = None
    compactions: Count = 0
    compacted_at: Moment | None = None
    affinity: SessionId | None = None


class ExportedMemoryEntry(Piece):
    text: str = Field(min_length=1)
    written_by: WrittenBy
    written_at: Moment


class ExportedSkill(Piece):
    content: str = Field(description="The text of SKILL.md.")
    files: dict[str, str] = {}
    pinned: bool = False
    written_by: WrittenBy
    written_at: Moment


class ExportedMark(Piece):
    """An index entry, by which `/v1` finds the session from a chat client's copy of its history."""

    digest: Label
    turn_id: Label
    instructions: Digest
    replayed: bool = False
    wording: Digest | Literal[""] = ""
    extras: Digest | Literal[""] = ""


class SessionExport(Piece):
    format: Literal["warmprefix.session/1"]
    id: SessionId
    lineage: SessionId
    tenant: Label | None = Field(None, description="Used only when an admin imports it and names no tenant.")
    profile: Label
    version: Label | None = None
    user: Label | None = None
    key: Label | None = None
    chat_id: Label | None = None
    status: Literal["open", "ended"] = "open"
    title: Label | None = None
    title_settled: bool = Field(False, description="Whether `auto_title` leaves the session alone.")
    metadata: dict[str, Any] = {}
    created_at: Moment
    started_at: Moment
    touched_at: Moment | None = None
    kind: Kind | None = Field(None, description="The kind of provider for which `log` is written.")
    setup: ExportedSetup
    prefix: ExportedPrefix | None = None
    log: list[ExportedEntry]
    transcript: list[ExportedMessage]
    attachments: dict[Digest, str] = Field({}, description="The files that `log` lacks, in base64.")
    turns: list[ExportedTurn] = Field([], description="The turns that have metadata or feedback.")
    state: ExportedState
    marks: list[ExportedMark] = Field([], max_length=2, description="The last turn's index entries.")
    memory: dict[Target, list[ExportedMemoryEntry]] = Field({}, description="Empty if there is a user.")
    skills: dict[Label, ExportedSkill] = Field({}, description="Learned skills; empty if there is a user.")
