"""Finds a chat by its newest reply, and a session's forks by their lineage."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "hints",
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False, index=True),
        sa.Column("turn_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("session_id", "digest"),
        sqlite_with_rowid=False,
    )
    forks = sa.text("lineage <> id")
    op.create_index(
        "sessions_by_lineage", "sessions", ["lineage"], sqlite_where=forks, postgresql_where=forks
    )
