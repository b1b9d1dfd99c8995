"""What a chat product keeps: titles, attachments, feedback, and the right to approve a tool."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("title", sa.Text(), nullable=True))
    op.add_column("messages", sa.Column("attached", sa.LargeBinary(), nullable=True))
    op.add_column("turns", sa.Column("score", sa.Double(), nullable=True))
    for name in ("comment", "client_metadata", "replaced_by"):
        op.add_column("turns", sa.Column(name, sa.Text(), nullable=True))
    op.add_column("tokens", sa.Column("may_approve", sa.BigInteger(), server_default="0", nullable=False))
