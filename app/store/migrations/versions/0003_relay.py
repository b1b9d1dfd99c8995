"""Relayed conversations, their clients, and what the relay's repairs saved."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_KEYS = ("origin_key", "history_key", "tail_key", "reply_key", "response_key")


def upgrade() -> None:
    op.add_column("sessions", sa.Column("kind", sa.Text(), server_default="native", nullable=False))
    op.add_column("calls", sa.Column("client", sa.Text(), nullable=True))
    op.create_table(
        "relayed",
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=True) for name in _KEYS),
        sa.Column("last_request", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("session_id"),
    )
    for name in _KEYS:
        where = sa.text(f"{name} IS NOT NULL")
        op.create_index(
            f"relayed_by_{name}", "relayed", [name, "at"], sqlite_where=where, postgresql_where=where
        )
    op.create_table(
        "repair_savings",
        sa.Column("minute", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("profile", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("repair", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("applied", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("usd", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("minute", "profile", "repair", "applied"),
        sqlite_with_rowid=False,
    )
