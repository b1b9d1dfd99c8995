"""Finds a session's forks."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_FORKED = sa.text("parent_id IS NOT NULL")


def upgrade() -> None:
    op.create_index(
        "sessions_by_parent", "sessions", ["parent_id", "id"], sqlite_where=_FORKED, postgresql_where=_FORKED
    )
