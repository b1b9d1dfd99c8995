"""Records facts that earlier releases did not keep."""

import hashlib
import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "given_ids",
        sa.Column("digest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("tenant", sa.Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "erased_users",
        sa.Column("bucket", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("at", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    _add_chats()
    op.create_table(
        "attempts",
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("turn_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False, index=True),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("session_id", "turn_id"),
        sqlite_with_rowid=False,
    )
    _add_pieces()
    _add_pointers_to_texts()
    _add_chat_ids()
    _add_user_tokens()
    op.add_column("sessions", sa.Column("ended_at", sa.Double))
    op.add_column("sessions", sa.Column("title_state", sa.Text))
    op.add_column("calls", sa.Column("estimated", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("calls", sa.Column("ping_output_tokens", sa.BigInteger, server_default="0"))
    op.add_column("calls", sa.Column("prompt_tokens", sa.BigInteger))
    op.add_column("calls", sa.Column("mode", sa.Text))
    op.add_column("calls", sa.Column("shape", sa.LargeBinary))
    op.add_column("epochs", sa.Column("request_digest", sa.Text))
    _add_stable_versions()
    _add_guarded_rollouts()
    _add_rehearsals()
    _add_budget_accounts()
    _add_limits_for_each_person()
    _name_claude_code_users()
    _draw_shares_by_user()
    _number_sources()
    _add_figures_of_versions()
    _add_warmings()
    _add_api_keys()
    op.create_table(
        "erasures",
        sa.Column("tenant", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
    )


def _add_stable_versions() -> None:
    for table, name in (("profiles", "stable_version"), ("profiles", "candidate"), ("epochs", "withdrawn")):
        op.add_column(table, sa.Column(name, sa.Text))
    for name in ("first_epoch", "spares_holders"):
        op.add_column("epochs", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("epochs", sa.Column("standing_percent", sa.Double, nullable=False, server_default="0"))
    op.add_column("epochs", sa.Column("returns_to", sa.Text))
    op.add_column("epochs", sa.Column("rolls_back", sa.BigInteger))
    op.create_index("ix_epochs_rolls_back", "epochs", ["rolls_back"])
    op.add_column("sessions", sa.Column("noted", sa.Text))

    connection = op.get_bind()
    with_notes = sa.text("SELECT id, state FROM sessions WHERE state LIKE '%noted_version%'")
    for session_id, stored in connection.execute(with_notes).all():
        state = json.loads(stored)
        if state.get("noted_epoch", 0) >= state.get("stamp", 0):
            _update("sessions", "id", session_id, noted=state.get("noted_version"))
    op.execute("UPDATE epochs SET first_epoch = number, standing_percent = percent")
    for profile in connection.execute(sa.text("SELECT * FROM profiles")).all():
        _replay_epochs(profile)


def _replay_epochs(profile: sa.Row[Any]) -> None:
    """Find a profile's stable version and candidate, and give each epoch the stable version before it."""
    connection, scope = op.get_bind(), {"scope": f"/{profile.name}"}
    epochs = connection.execute(
        sa.text("SELECT * FROM epochs WHERE scope = :scope ORDER BY number"), scope
    ).all()
    if not epochs:
        return
    before_any = sa.text(
        """SELECT DISTINCT calls.version FROM sessions JOIN calls ON calls.session_id = sessions.id
           WHERE sessions.profile = :name AND kind = 'native'
               AND calls.epoch = 0 AND calls.prefix IS NOT NULL"""
    )
    others = set(connection.scalars(before_any, {"name": profile.name})) - {epochs[0].version}
    stable = None if len(others) > 1 else next(iter(others), epochs[0].previous_version)

    candidate: dict[str, Any] = {}
    tried: list[str] = []
    for epoch in epochs:
        if is_open := epoch.number > profile.default_epoch:
            stable = profile.default_version
        goes_on = candidate.get("version") == epoch.version
        first = candidate["first_epoch"] if goes_on else epoch.number
        _update("epochs", "number", epoch.number, previous_version=stable, first_epoch=first)
        if epoch.percent == 100:
            stable, candidate = epoch.version, {}
        elif epoch.version != stable:
            percent = max(
                epoch.percent, candidate["percent"] if goes_on else 0
            )  # a lower one took nothing back
            candidate = {
                "version": epoch.version,
                "percent": percent,
                "epoch": epoch.number,
                "first_epoch": first,
            }
            tried += [epoch.version] if is_open else []
        elif epoch.percent >= candidate.get("percent", 0):
            candidate = {}

    head, trials = {"stable_version": stable}, (profile.trials or "").split()
    if candidate.get("epoch", 0) > profile.default_epoch:
        # An earlier canary was not ended by a later one, so it ends with this one.
        version, default = candidate["version"], profile.settings_version or profile.default_version
        candidate["by_lineage"] = True
        candidate["withdrawn_with"] = sorted(set(tried) - {version})
        candidate["settings_version"] = version if version in trials else default
        head |= {"candidate": json.dumps(candidate), "files_version": version}
    _update("profiles", "name", profile.name, **head)


def _update(table: str, key: str, value: object, **columns: object) -> None:
    changes = ", ".join(f"{name} = :{name}" for name in columns)
    op.get_bind().execute(
        sa.text(f"UPDATE {table} SET {changes} WHERE {key} = :at"), {"at": value, **columns}
    )


def _add_guarded_rollouts() -> None:
    op.create_table(
        "guarded_rollouts",
        sa.Column("epoch", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("rolled_back_at", sa.Double),
        sa.Column("record", sa.Text, nullable=False),
    )


def _add_figures_of_versions() -> None:
    op.add_column("turns", sa.Column("fell_back", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("failures", sa.Column("bucket", sa.BigInteger))
    op.add_column("calls", sa.Column("base_cost_usd", sa.Double))
    scored = sa.text("score IS NOT NULL")
    op.create_index(
        "turns_with_feedback", "turns", ["id", "session_id"], sqlite_where=scored, postgresql_where=scored
    )


def _add_warmings() -> None:
    op.add_column("calls", sa.Column("followed", sa.BigInteger))
    warm = sa.text("purpose = 'warm'")
    op.create_index("warmings_by_time", "calls", ["at"], sqlite_where=warm, postgresql_where=warm)


def _add_rehearsals() -> None:
    """A rehearsal's job has no session. SQLite drops a foreign key only by making the table again."""
    op.create_table(
        "rehearsals",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("report", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Index("rehearsals_by_profile", "profile", "id"),
    )
    op.create_table(
        "rehearsed_turns",
        sa.Column("rehearsal_id", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column(
            "session_id",
            sa.Text,
            sa.ForeignKey("sessions.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("turn_id", sa.Text, nullable=False),
        sa.Column("pair", sa.Text),
        sa.Column("done", sa.BigInteger, nullable=False, server_default="0"),
    )
    as_postgresql_names_it = {"fk": "%(table_name)s_%(column_0_name)s_fkey"}
    with op.batch_alter_table("jobs", naming_convention=as_postgresql_names_it) as jobs:
        jobs.drop_constraint("jobs_session_id_fkey", type_="foreignkey")


def _add_api_keys() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double),
        sa.Column("revoked_at", sa.Double),
        sa.Column("revoked_by", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Index("api_keys_by_tenant", "tenant", "id"),
    )


def _add_user_tokens() -> None:
    for name in ("issuer", "user_id", "profile"):
        op.add_column("tokens", sa.Column(name, sa.Text))
    of_a_user = sa.text("user_id IS NOT NULL")
    op.create_index(
        "tokens_by_user", "tokens", ["user_id"], sqlite_where=of_a_user, postgresql_where=of_a_user
    )


def _add_budget_accounts() -> None:
    """An account is summed from the ledger when it is first used, so `spend` holds nothing to keep."""
    op.drop_table("spend")
    op.create_table(
        "spending",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("usd", sa.Double, nullable=False),
        sa.Column("counted_at", sa.BigInteger),
    )
    op.create_table(
        "reservations",
        sa.Column("call_key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("account", sa.Text, primary_key=True, index=True),
        sa.Column("usd", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("if_lost", sa.Text, nullable=False),
    )
    op.add_column("calls", sa.Column("key", sa.BigInteger))
    estimated = sa.text("estimated = 1")
    for name, column in (("calls_by_estimate", "key"), ("estimates_by_time", "at")):
        op.create_index(name, "calls", [column], sqlite_where=estimated, postgresql_where=estimated)


def _add_limits_for_each_person() -> None:
    op.add_column("sessions", sa.Column("had_token", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "admissions",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("request_id", sa.Text, primary_key=True, index=True),
        sqlite_with_rowid=False,
    )


def _add_chats() -> None:
    """Only a fork that `/v1` made has a mark for a turn that it inherited, so those join their chats."""
    table = op.create_table(
        "chats",
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("chat", sa.Text(), nullable=False, index=True),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("session_id"),
        sqlite_with_rowid=False,
    )
    forks = sa.text(
        """SELECT id, parent_id FROM sessions WHERE parent_id IS NOT NULL AND EXISTS (
               SELECT 1 FROM marks WHERE marks.session_id = sessions.id AND NOT EXISTS (
                   SELECT 1 FROM turns WHERE turns.session_id = sessions.id AND turns.id = marks.turn_id))"""
    )
    parents = {row.id: row.parent_id for row in op.get_bind().execute(forks)}

    def first(session_id: str) -> str:
        while session_id in parents:
            session_id = parents[session_id]
        return session_id

    op.bulk_insert(table, [{"session_id": fork, "chat": first(fork)} for fork in parents])


def _add_chat_ids() -> None:
    op.add_column("sessions", sa.Column("chat_id", sa.Text))
    op.add_column("sessions", sa.Column("resumes_due", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("sessions", sa.Column("early_answers", sa.Text))
    chat = ["tenant", "profile", "chat_id"]
    for name, columns, where in (
        ("sessions_by_chat", [*chat, "user_id"], sa.text("chat_id IS NOT NULL")),
        ("sessions_by_own_chat", chat, sa.text("chat_id IS NOT NULL AND user_id IS NULL")),
    ):
        op.create_index(name, "sessions", columns, unique=True, sqlite_where=where, postgresql_where=where)


def _add_pieces() -> None:
    for table in ("entries", "messages"):
        op.add_column(table, sa.Column("pieces", sa.Text))
    op.create_table(
        "pieces",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("uses", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "piece_data",
        sa.Column("id", sa.Text, sa.ForeignKey("pieces.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


def _add_pointers_to_texts() -> None:
    op.add_column("messages", sa.Column("entry", sa.Text))
    for name in ("text_start", "text_size"):
        op.add_column("messages", sa.Column(name, sa.BigInteger))


def _name_claude_code_users() -> None:
    """Relayed sessions had all of Claude Code's ids as their user. They get its installation's short name."""
    ids = re.compile(r'(?:^user_|"device_id": ?")([0-9a-f]{12})[0-9a-f]{52}(?:_account_|", ?"account_uuid")')
    stored = sa.text("SELECT id, user_id FROM sessions WHERE kind = 'relay' AND user_id IS NOT NULL")
    renamed = [
        {"id": row.id, "user": f"claude-code-{found[1]}"}
        for row in op.get_bind().execute(stored)
        if (found := ids.search(row.user_id))
    ]
    if renamed:
        op.get_bind().execute(sa.text("UPDATE sessions SET user_id = :user WHERE id = :id"), renamed)


def _draw_shares_by_user() -> None:
    """The epochs so far keep the sessions that they have, and later canaries go by each session's user."""
    op.add_column("epochs", sa.Column("by_lineage", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("sessions", sa.Column("lineage_bucket", sa.BigInteger, nullable=False, server_default="0"))
    op.execute("UPDATE epochs SET by_lineage = 1")
    op.execute("UPDATE sessions SET lineage_bucket = bucket")

    def bucket(tenant: str, user: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{tenant}\n{user}".encode()).digest()[:8]) % 10_000

    stored = op.get_bind().execute(sa.text("SELECT id, tenant, user_id FROM sessions WHERE user_id <> ''"))
    if drawn := [{"id": name, "bucket": bucket(tenant, user)} for name, tenant, user in stored]:
        op.get_bind().execute(sa.text("UPDATE sessions SET bucket = :bucket WHERE id = :id"), drawn)


def _number_sources() -> None:
    """The current source comes last whatever the clocks said. A push is a source without a folder."""
    op.add_column("sources", sa.Column("number", sa.BigInteger, nullable=False, server_default="0"))
    op.execute(
        """UPDATE sources SET number = (
               SELECT COUNT(*) FROM sources AS other WHERE other.profile = sources.profile
                   AND (other.current, other.recorded_at) <= (sources.current, sources.recorded_at))"""
    )
    with op.batch_alter_table("sources") as sources:
        sources.drop_column("origin")
        sources.drop_column("recorded_at")
