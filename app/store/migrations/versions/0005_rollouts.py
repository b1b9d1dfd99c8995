"""Profiles' sources, the sessions that got each epoch, and turns' versions, timings and failures."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_KEYED = sa.text("idempotency_key IS NOT NULL")


def upgrade() -> None:
    op.add_column("profiles", sa.Column("settings_version", sa.Text()))
    op.add_column("profiles", sa.Column("trials", sa.Text()))
    op.add_column("profiles", sa.Column("retired_at", sa.Double()))
    op.add_column("turns", sa.Column("version", sa.Text()))
    for name in ("newest_epoch", "queued_ms", "first_token_ms", "provider_ms", "tools_ms", "total_ms"):
        op.add_column("turns", sa.Column(name, sa.BigInteger()))
    op.add_column("epochs", sa.Column("kept_settings", sa.Text()))
    op.add_column("epochs", sa.Column("idempotency_key", sa.Text()))
    op.create_index(
        "epochs_by_key",
        "epochs",
        ["idempotency_key"],
        unique=True,
        sqlite_where=_KEYED,
        postgresql_where=_KEYED,
    )
    op.create_table(
        "failures",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("session_id", sa.Text()),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("newest_epoch", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_failures_session_id", "failures", ["session_id"])
    op.create_index("failures_by_epoch", "failures", ["profile", "newest_epoch"])
    op.create_table(
        "sources",
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("current", sa.BigInteger(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("folder", sa.Text()),
        sa.Column("recorded_at", sa.Double(), nullable=False),
        sa.Column("files", sa.Text()),
        sa.PrimaryKeyConstraint("profile", "digest"),
    )
    op.create_table(
        "uptakes",
        sa.Column("epoch", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("ticket", sa.BigInteger()),
        sa.Column("note_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("note_usd", sa.Double()),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("epoch", "session_id"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_uptakes_session_id", "uptakes", ["session_id"])
    _find_uptakes()
    _find_trials()


def _find_uptakes() -> None:
    """The ledger knows on which epochs each session has called a model."""
    op.execute(
        """INSERT INTO uptakes (epoch, session_id)
           SELECT number, sessions.id
           FROM (SELECT session_id, epoch FROM calls WHERE epoch > 0
                   UNION SELECT id, epoch FROM sessions WHERE epoch > 0) AS had
               JOIN sessions ON sessions.id = had.session_id JOIN epochs ON number = had.epoch
           WHERE mode <> 'new_sessions' AND bucket + 0.5 < percent * 100
               AND sessions.created_at <= epochs.created_at"""
    )


def _find_trials() -> None:
    """A canary that is under way keeps its own settings."""
    connection = op.get_bind()
    under_way = connection.exec_driver_sql(
        """SELECT DISTINCT name, version FROM profiles
               JOIN epochs ON epochs.profile = name AND number > default_epoch AND version <> default_version
               JOIN versions AS tried ON tried.profile = name AND tried.id = version
               JOIN versions AS usual ON usual.profile = name AND usual.id = default_version
           WHERE tried.created_at >= usual.created_at"""
    )
    for name, version in under_way.all():
        connection.execute(
            sa.text(
                "UPDATE profiles SET trials = COALESCE(trials, '') || ' ' || :version WHERE name = :name"
            ),
            {"name": name, "version": version},
        )
