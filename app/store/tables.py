"""The schema. A test holds the migrations to it. Times are seconds since 1970; JSON is kept as text."""

from typing import Any, ClassVar

from sqlalchemy import BigInteger, Double, Index, Integer, LargeBinary, Text, text
from sqlmodel import Field, SQLModel, col, literal_column

_TYPES = {str: Text, int: BigInteger, float: Double, bytes: LargeBinary}
_COMPACT = {"sqlite_with_rowid": False}


def column(kind: type, **options: Any) -> Any:
    """Declare a column with an explicit type, since SQLModel's `int` has 32 bits on PostgreSQL."""
    return Field(sa_type=_TYPES[kind], **options)


def primary(kind: type) -> Any:
    return column(kind, primary_key=True, sa_column_kwargs={"autoincrement": False})


def counter() -> Any:
    return column(int, sa_column_kwargs={"server_default": "0"})


def of_session(**options: Any) -> Any:
    """Declare a reference to a session, so that the row is erased with it."""
    return column(str, foreign_key="sessions.id", ondelete="CASCADE", **options)


def partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


class Table(SQLModel):
    # Rows are never validated, and building their validators would slow the start.
    model_config: ClassVar[Any] = {"defer_build": True}
    __tablename__: ClassVar[Any]

    @classmethod
    def columns(cls, *names: str) -> list[Any]:
        return [getattr(cls, name) for name in names]


class VersionRow(Table, table=True):
    __tablename__ = "versions"
    profile: str = primary(str)
    id: str = primary(str)
    content: str = column(str)
    created_at: float = column(float)


class ProfileRow(Table, table=True):
    __tablename__ = "profiles"
    name: str = primary(str)
    default_version: str = column(str)
    default_epoch: int = column(int)
    files_version: str = column(str)
    settings_version: str | None = column(str)
    trials: str | None = column(str)
    """Version ids, with spaces between them."""
    retired_at: float | None = column(float)
    stable_version: str | None = column(str)
    candidate: str | None = column(str)
    """The `Candidate`, as JSON."""


class SourceRow(Table, table=True):
    """Files that a profile or one of its folders has had. Only the current row keeps their text."""

    __tablename__ = "sources"
    profile: str = primary(str)
    digest: str = primary(str)
    current: int = column(int)
    folder: str | None = column(str)
    number: int = counter()
    files: str | None = column(str)


class CounterRow(Table, table=True):
    """Numbers the epochs or the changes to keys or budgets, or names the oldest schema that can serve."""

    __tablename__ = "counters"
    name: str = primary(str)
    value: int = column(int)


class EpochRow(Table, table=True):
    __tablename__ = "epochs"
    __table_args__ = (
        Index("epochs_by_scope", "scope", "number"),
        partial("epochs_by_key", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
    )
    number: int = primary(int)
    scope: str = column(str)
    """The session's id, or "/" and the profile's name."""
    profile: str = column(str)
    session_id: str | None = of_session(index=True)
    version: str = column(str)
    previous_version: str | None = column(str)
    mode: str = column(str)
    percent: float = column(float)
    due_at: float | None = column(float)
    requested_by: str = column(str)
    created_at: float = column(float)
    sessions: int = column(int)
    estimate: str | None = column(str)
    kept_settings: str | None = column(str)
    first_epoch: int = counter()
    by_lineage: int = counter()
    spares_holders: int = counter()
    rolls_back: int | None = column(int, index=True)
    withdrawn: str | None = column(str)
    """Version ids, with spaces between them."""
    standing_percent: float = column(float, sa_column_kwargs={"server_default": "0"})
    """The part of its share from which no later epoch has withdrawn its version, kept for counting."""
    returns_to: str | None = column(str)
    """Where the sessions that it returns end up after later withdrawals, also kept for counting."""
    idempotency_key: str | None = column(str)
    request_digest: str | None = column(str)


class GuardedRolloutRow(Table, table=True):
    """A rollout in steps, under the number of the epoch that started it."""

    __tablename__ = "guarded_rollouts"
    epoch: int = primary(int)
    profile: str = column(str)
    state: str = column(str, index=True)
    rolled_back_at: float | None = column(float)
    """When the guard rolled it back. An operator's rollback leaves this null."""
    record: str = column(str)
    """Its plan and its decisions, as JSON."""


class UptakeRow(Table, table=True):
    """The record that a running session got an epoch, by a rebuild or by a note."""

    __tablename__ = "uptakes"
    __table_args__ = _COMPACT
    epoch: int = primary(int)
    session_id: str = of_session(primary_key=True, index=True)
    ticket: int | None = column(int)
    """The ticket of the lease under which it did. The cost is not known while that lease is held."""
    note_tokens: int = counter()
    note_usd: float | None = column(float)


_CHAT = ("tenant", "profile", "chat_id")


class SessionRow(Table, table=True):
    """A session. No index covers a column that a turn changes."""

    __tablename__ = "sessions"
    __table_args__ = (
        Index("sessions_by_tenant", "tenant", "id"),
        Index("sessions_by_profile", "profile", "id"),
        partial("sessions_by_lineage", "lineage", where="lineage <> id"),
        partial("sessions_by_user", "user_id", "id", where="user_id IS NOT NULL"),
        partial("sessions_by_parent", "parent_id", "id", where="parent_id IS NOT NULL"),
        partial(
            "sessions_by_key",
            "tenant",
            "profile",
            "key",
            where="key IS NOT NULL AND status = 'open'",
            unique=True,
        ),
        partial("sessions_by_chat", *_CHAT, "user_id", where="chat_id IS NOT NULL", unique=True),
        # The index above takes two null users for different ones.
        partial("sessions_by_own_chat", *_CHAT, where="chat_id IS NOT NULL AND user_id IS NULL", unique=True),
    )
    id: str = primary(str)
    tenant: str = column(str)
    profile: str = column(str)
    user_id: str | None = column(str)
    key: str | None = column(str)
    chat_id: str | None = column(str)
    resumes_due: int = counter()
    """How many pages have read the chat during a turn, and have not yet asked for its stream."""
    early_answers: str | None = column(str)
    """The `EarlyAnswers` that a page sent last, as JSON."""
    lineage: str = column(str)
    bucket: int = column(int)
    """Its place among a canary's shares, from 0 to 9,999: that of its user, or else of its lineage."""
    lineage_bucket: int = counter()
    """Its place in an epoch that has `by_lineage`."""
    parent_id: str | None = column(str)
    status: str = column(str)
    created_at: float = column(float)
    started_at: float = column(float)
    updated_at: float = column(float)
    touched_at: float | None = column(float)
    revision: int = column(int)
    tickets: int = counter()
    fence: int = counter()
    """The ticket that holds the lease, or 0."""
    unread: int = counter()
    """Notices that no turn has carried yet."""
    version: str | None = column(str)
    noted: str | None = column(str)
    epoch: int = column(int)
    tokens: int | None = column(int)
    """This and the three above repeat what `state` says, for queries over many sessions."""
    input_tokens: int | None = column(int)
    cached_tokens: int | None = column(int)
    cache_write_tokens: int | None = column(int)
    output_tokens: int | None = column(int)
    cost_usd: float | None = column(float)
    state: str = column(str)
    client_metadata: str = column(str)
    kind: str = column(str, sa_column_kwargs={"server_default": "native"})
    title: str | None = column(str)
    title_state: str | None = column(str)
    ended_at: float | None = column(float)
    had_token: int = counter()
    """Whether it has no user and a session token was issued for it."""


IS_OPEN = col(SessionRow.status) == literal_column("'open'")
"""Whether a session is open. A parameter in place of the literal would not match `sessions_by_key`."""


class HoldRow(Table, table=True):
    """A place in a session's queue. The lowest ticket has the lease."""

    __tablename__ = "holds"
    __table_args__ = _COMPACT
    session_id: str = of_session(primary_key=True)
    ticket: int = primary(int)
    id: str = column(str)
    expires_at: float = column(float)
    cancelled: int = counter()


class BlockRow(Table, table=True):
    """Content-addressed bytes that sessions share: setups, prefixes, static blocks and pins."""

    __tablename__ = "blocks"
    id: str = primary(str)
    data: bytes = column(bytes)


class BlockUseRow(Table, table=True):
    __tablename__ = "block_uses"
    __table_args__ = _COMPACT
    session_id: str = of_session(primary_key=True)
    block_id: str = column(str, primary_key=True, foreign_key="blocks.id", index=True)


class EntryRow(Table, table=True):
    """A fragment of a log. Other sessions may refer to it, so it can outlive the one that wrote it."""

    __tablename__ = "entries"
    __table_args__ = (Index("entries_by_digest", "digest", "tenant"),)
    session_id: str = primary(str)
    generation: int = primary(int)
    position: int = primary(int)
    tenant: str = column(str)
    digest: str = column(str)
    role: str = column(str)
    tokens: int = column(int)
    fragment: bytes = column(bytes)
    pieces: str | None = column(str)
    """The pieces that were taken out of `fragment`."""


class MessageRow(Table, table=True):
    __tablename__ = "messages"
    __table_args__ = (Index("messages_by_digest", "digest", "tenant"),)
    session_id: str = primary(str)
    number: int = primary(int)
    tenant: str = column(str)
    digest: str = column(str)
    turn_id: str | None = column(str)
    created_at: float = column(float)
    rewound: int = counter()
    said: str = column(str)
    attached: bytes | None = column(bytes)
    """The bytes of its inline attachments, one after another."""
    pieces: str | None = column(str)
    """The pieces that were taken out of `attached`."""
    entry: str | None = column(str)
    """The digest of the entry that has the message's text, if that was taken out of `said`."""
    text_start: int | None = column(int)
    text_size: int | None = column(int)
    """This and `text_start` locate the text in that entry's fragment, in bytes."""


class PieceRow(Table, table=True):
    """A long stretch of bytes that a tenant's entries or messages hold."""

    __tablename__ = "pieces"
    __table_args__ = _COMPACT
    id: str = primary(str)
    uses: int = column(int)


class PieceDataRow(Table, table=True):
    """A piece's bytes, apart from its count of uses, since SQLite rewrites a whole row to change a column."""

    __tablename__ = "piece_data"
    id: str = column(str, foreign_key="pieces.id", ondelete="CASCADE", primary_key=True)
    data: bytes = column(bytes)


class NodeRow(Table, table=True):
    """Part of a list of references: a span of one writer's rows, or a branch over other nodes."""

    __tablename__ = "nodes"
    __table_args__ = (partial("nodes_by_writer", "writer", where="writer IS NOT NULL"),)
    id: int = Field(sa_type=BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    digest: str | None = column(str, index=True)
    uses: int = counter()
    writer: str | None = column(str)
    generation: int | None = column(int)
    start: int | None = column(int)
    stop: int | None = column(int)
    labelled: int | None = column(int)
    branch: str | None = column(str)


class ShareRow(Table, table=True):
    """The places in a log or a transcript that the tree of nodes under `root` fills."""

    __tablename__ = "shares"
    __table_args__ = _COMPACT
    session_id: str = of_session(primary_key=True)
    generation: int = primary(int)
    start: int = primary(int)
    stop: int = column(int)
    shown: int = column(int)
    """Less than `stop` after a rewind."""
    root: int = column(int)


class TurnRow(Table, table=True):
    __tablename__ = "turns"
    __table_args__ = (
        partial(
            "turns_by_key", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True
        ),
        partial("turns_with_feedback", "id", "session_id", where="score IS NOT NULL"),
    )
    session_id: str = of_session(primary_key=True)
    id: str = primary(str)
    ticket: int = column(int)
    tenant: str | None = column(str)
    idempotency_key: str | None = column(str)
    request_digest: str | None = column(str)
    status: str = column(str)
    created_at: float = column(float)
    outcome: str = column(str)
    error: str | None = column(str)
    checkpoint: str | None = column(str)
    input: str | None = column(str)
    version: str | None = column(str)
    newest_epoch: int | None = column(int)
    queued_ms: int | None = column(int)
    first_token_ms: int | None = column(int)
    provider_ms: int | None = column(int)
    tools_ms: int | None = column(int)
    total_ms: int | None = column(int)
    score: float | None = column(float)
    """This and `comment` are the feedback on the turn."""
    comment: str | None = column(str)
    client_metadata: str | None = column(str)
    replaced_by: str | None = column(str)
    fell_back: int = counter()
    """Whether the profile's fallback gave one of its replies."""


class FailureRow(Table, table=True):
    """A failed turn, for comparing versions. It outlives its session, as when a new chat is withdrawn."""

    __tablename__ = "failures"
    __table_args__ = (Index("failures_by_epoch", "profile", "newest_epoch"),)
    id: int = Field(sa_type=BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    session_id: str | None = column(str, foreign_key="sessions.id", ondelete="SET NULL", index=True)
    profile: str = column(str)
    version: str = column(str)
    newest_epoch: int = column(int)
    bucket: int | None = column(int)
    """The session's bucket, which keeps one user's failures together once their sessions are gone."""


class CallRow(Table, table=True):
    """The ledger. Erasing a session leaves its figures here and clears all that points to it."""

    __tablename__ = "calls"
    __table_args__ = (
        partial("calls_by_break", "at", where="cause IS NOT NULL"),
        partial("calls_by_estimate", "key", where="estimated = 1"),
        partial("estimates_by_time", "at", where="estimated = 1"),
        partial("warmings_by_time", "at", where="purpose = 'warm'"),
    )
    id: int = Field(sa_type=BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    session_id: str | None = column(str, foreign_key="sessions.id", index=True)
    turn_id: str | None = column(str)
    tenant: str = column(str)
    profile: str = column(str)
    version: str | None = column(str)
    epoch: int = column(int)
    purpose: str = column(str)
    model: str = column(str)
    at: float = column(float, index=True)
    input_tokens: int | None = column(int)
    cached_tokens: int | None = column(int)
    cache_write_tokens: int | None = column(int)
    output_tokens: int | None = column(int)
    cost_usd: float | None = column(float)
    uncached_cost_usd: float | None = column(float)
    prefix: str | None = column(str)
    cause: str | None = column(str)
    lost_tokens: int | None = column(int)
    lost_usd: float | None = column(float)
    response_id: str | None = column(str)
    detail: str | None = column(str)
    awaits_tool: int = counter()
    client: str | None = column(str)
    estimated: int = counter()
    ping_output_tokens: int | None = counter()
    prompt_tokens: int | None = column(int)
    """The size of the request, where `input_tokens` is a sum over several runs of the model."""
    mode: str | None = column(str)
    """The speed, tier and region that were billed, as JSON. It is null for a call at the standard price."""
    shape: bytes | None = column(bytes)
    """For a relayed turn, the digests and sizes from which its repairs' savings are worked out."""
    key: int | None = column(int)
    base_cost_usd: float | None = column(float)
    """For a stored session's turn, `pricing.base_cost`."""
    followed: int | None = column(int)
    """1 for a warming that a turn has read. Unlike `turn_id`, it outlives the session."""


class IdleSummaryRow(Table, table=True):
    """A summary of the log as it stood, kept in case the session comes back cold."""

    __tablename__ = "idle_summaries"
    session_id: str = of_session(primary_key=True)
    generation: int = column(int)
    length: int = column(int)
    tail: int = column(int)
    text: str = column(str)


class RelayedRow(Table, table=True):
    """A relayed conversation's last request, as digests. `values.relay.Keys` explains the keys."""

    __tablename__ = "relayed"
    __table_args__ = tuple(
        partial(f"relayed_by_{name}", name, "at", where=f"{name} IS NOT NULL")
        for name in ("origin_key", "history_key", "tail_key", "reply_key", "response_key")
    )
    session_id: str = of_session(primary_key=True)
    at: float = column(float)
    origin_key: int | None = column(int)
    history_key: int | None = column(int)
    tail_key: int | None = column(int)
    reply_key: int | None = column(int)
    response_key: int | None = column(int)
    last_request: bytes = column(bytes)


class GivenIdRow(Table, table=True):
    """The record that a relayed reply gave this tenant the id of something that the provider stores."""

    __tablename__ = "given_ids"
    __table_args__ = _COMPACT
    digest: int = primary(int)
    tenant: str = primary(str)


class ErasedUserRow(Table, table=True):
    """When a user whose name falls in this bucket was last erased, for relayed calls that were under way."""

    __tablename__ = "erased_users"
    __table_args__ = _COMPACT
    bucket: int = primary(int)
    at: float = column(float)


class RepairSavingRow(Table, table=True):
    """The savings that releases up to 0008 estimated, by minute. They are still shown, and never added to."""

    __tablename__ = "repair_savings"
    __table_args__ = _COMPACT
    minute: int = primary(int)
    profile: str = primary(str)
    repair: str = primary(str)
    applied: int = primary(int)
    calls: int = column(int)
    tokens: int = column(int)
    usd: float | None = column(float)


class SpendingRow(Table, table=True):
    """What was spent under a budget's cap. `values.budgets.Account` gives the digest that names it."""

    __tablename__ = "spending"
    account: str = primary(str)
    usd: float = column(float)
    counted_at: int | None = column(int)
    """How often budgets had changed when the account was last checked against the ledger."""


class ReservationRow(Table, table=True):
    """The input cost that a call under way holds of an account, until the call is booked."""

    __tablename__ = "reservations"
    call_key: int = primary(int)
    account: str = column(str, primary_key=True, index=True)
    usd: float = column(float)
    expires_at: float = column(float)
    if_lost: str = column(str)
    """The ledger's entry to book if the call's replica dies."""


class AdmissionRow(Table, table=True):
    """A request that a rate admitted in the last minutes. `account` is a digest of whose rate it is."""

    __tablename__ = "admissions"
    __table_args__ = _COMPACT
    account: str = primary(str)
    at: float = primary(float)
    request_id: str = column(str, primary_key=True, index=True)


class NoticeRow(Table, table=True):
    __tablename__ = "notices"
    session_id: str = of_session(primary_key=True)
    id: str = primary(str)
    text: str = column(str)
    created_at: float = column(float)
    delivered: int = counter()


class JobRow(Table, table=True):
    __tablename__ = "jobs"
    session_id: str = primary(str)
    """The session that it works on, or the rehearsal, which outlasts any of its sessions."""
    kind: str = primary(str)
    id: str = column(str)
    due_at: float = column(float, index=True)
    runner: str | None = column(str)
    expires_at: float | None = column(float)
    attempts: int = counter()
    payload: str = column(str)


class RehearsalRow(Table, table=True):
    """A rehearsal. It holds nothing that a user or a model said."""

    __tablename__ = "rehearsals"
    __table_args__ = (Index("rehearsals_by_profile", "profile", "id"),)
    id: str = primary(str)
    profile: str = column(str)
    report: str = column(str)
    version: str = column(str)
    """The content of the version. It is kept here, since a row in `versions` would publish it."""


class RehearsedTurnRow(Table, table=True):
    """A turn in a rehearsal's sample. All the rehearsal's text is here, and so is erased with the session."""

    __tablename__ = "rehearsed_turns"
    rehearsal_id: str = primary(str)
    position: int = primary(int)
    session_id: str = of_session(index=True)
    turn_id: str = column(str)
    pair: str | None = column(str)
    done: int = counter()


class MemoryRow(Table, table=True):
    __tablename__ = "memories"
    tenant: str = primary(str)
    owner: str = primary(str)
    """Starts with "user:" or "session:"."""
    profile: str = primary(str)
    target: str = primary(str)
    revision: str = column(str)
    entries: str = column(str)


class ErasureRow(Table, table=True):
    """The latest erasure of an owner's memory or of a learned skill, which running sessions must follow."""

    __tablename__ = "erasures"
    tenant: str = primary(str)
    owner: str = primary(str)
    profile: str = primary(str)
    id: str = column(str)


class SkillRow(Table, table=True):
    """A learned skill, or with empty `tenant` and `owner` one that an admin installed."""

    __tablename__ = "skills"
    tenant: str = primary(str)
    owner: str = primary(str)
    profile: str = primary(str)
    name: str = primary(str)
    revision: str = column(str)
    pinned: int = counter()
    written_by: str = column(str)
    updated_at: float = column(float)
    content: str = column(str)


class HistoryIndexRow(Table, table=True):
    """The turn at which a chat client's copy of a history ends. `history_index` explains the columns."""

    __tablename__ = "marks"
    __table_args__ = _COMPACT
    digest: str = primary(str)
    session_id: str = of_session(primary_key=True, index=True)
    turn_id: str = column(str)
    instructions: str = column(str)
    replayed: int = counter()
    wording: str = column(str)
    extras: str = column(str)


class SecondaryDigestRow(Table, table=True):
    """A digest of part of a chat's history, which finds its session's latest turn."""

    __tablename__ = "hints"
    __table_args__ = _COMPACT
    session_id: str = of_session(primary_key=True)
    digest: str = column(str, primary_key=True, index=True)
    turn_id: str = column(str)


class ChatRow(Table, table=True):
    """A session that `/v1` made for a chat. `chats` says what a chat is known by."""

    __tablename__ = "chats"
    __table_args__ = _COMPACT
    session_id: str = of_session(primary_key=True)
    chat: str = column(str, index=True)


class AttemptRow(Table, table=True):
    """A turn of `/v1` in which a server's tool may have run, with a digest of its request."""

    __tablename__ = "attempts"
    __table_args__ = _COMPACT
    session_id: str = of_session(primary_key=True)
    turn_id: str = primary(str)
    digest: str = column(str, index=True)


class ApiKeyRow(Table, table=True):
    """A tenant's key that an admin made. Its text is not kept, only the digest of that."""

    __tablename__ = "api_keys"
    __table_args__ = (Index("api_keys_by_tenant", "tenant", "id"),)
    id: str = primary(str)
    digest: str = column(str)
    tenant: str = column(str)
    name: str | None = column(str)
    created_at: float = column(float)
    created_by: str = column(str)
    expires_at: float | None = column(float)
    revoked_at: float | None = column(float)
    revoked_by: str | None = column(str)
    revision: int = column(int, index=True)
    """The number of the change that made it or, once it is revoked, of that one."""


class TokenRow(Table, table=True):
    """A short-lived credential, for a user, a session or the console, known by its digest alone."""

    __tablename__ = "tokens"
    __table_args__ = (partial("tokens_by_user", "user_id", where="user_id IS NOT NULL"),)
    digest: str = primary(str)
    session_id: str | None = of_session(index=True)
    subject: str = column(str)
    may_approve: int = counter()
    expires_at: float = column(float, index=True)
    issuer: str | None = column(str)
    """Which key asked for a browser's token: a stored key's id, or the token's HMAC under any other."""
    user_id: str | None = column(str)
    profile: str | None = column(str)
