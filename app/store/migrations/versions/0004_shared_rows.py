"""Lets sessions share the rows of logs and transcripts.

Each row gains its tenant and a digest, and may outlive the session that wrote it. Nothing else in it changes.
"""

import base64
import hashlib
import sqlite3
from typing import Any, cast

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    if (bind := op.get_bind()).dialect.name == "sqlite":
        connection = cast(sqlite3.Connection, bind.connection.driver_connection)
        connection.create_function("digest_of", 2, _digest_of)
        of_entry = "digest_of(role || ' ' || former.tokens || ' ', fragment)"
        of_message = "digest_of(said, X'')"
    else:
        digest = "encode(substr(sha256({}), 1, 15), 'base64')"
        of_entry = digest.format("convert_to(role || ' ' || former.tokens || ' ', 'UTF8') || fragment")
        of_message = digest.format("convert_to(said, 'UTF8')")

    _rebuild(
        "entries",
        of_entry,
        [_number("generation"), _number("position")],
        sa.Column("role", sa.Text(), nullable=False),
        _number("tokens"),
        sa.Column("fragment", sa.LargeBinary(), nullable=False),
    )
    _rebuild(
        "messages",
        of_message,
        [_number("number")],
        sa.Column("turn_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("rewound", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("said", sa.Text(), nullable=False),
    )
    op.create_table(
        "nodes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("digest", sa.Text(), nullable=True, index=True),
        sa.Column("uses", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("writer", sa.Text(), nullable=True),
        *(
            sa.Column(name, sa.BigInteger(), nullable=True)
            for name in ("generation", "start", "stop", "labelled")
        ),
        sa.Column("branch", sa.Text(), nullable=True),
    )
    leaves = sa.text("writer IS NOT NULL")
    op.create_index("nodes_by_writer", "nodes", ["writer"], sqlite_where=leaves, postgresql_where=leaves)
    op.create_table(
        "shares",
        sa.Column("session_id", sa.Text(), nullable=False),
        *map(_number, ("generation", "start", "stop", "shown", "root")),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("session_id", "generation", "start"),
        sqlite_with_rowid=False,
    )


def _rebuild(table: str, digest: str, key: list[sa.Column[Any]], *others: sa.Column[Any]) -> None:
    """SQLite cannot drop a foreign key, and PostgreSQL would copy every row to fill a column anyway."""
    op.rename_table(table, "former")
    op.create_table(
        table,
        sa.Column("session_id", sa.Text(), nullable=False),
        *key,
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        *others,
        sa.PrimaryKeyConstraint("session_id", *(column.name for column in key), name=f"{table}_by_place"),
    )
    names = ["session_id", *(column.name for column in (*key, *others))]
    op.execute(
        f"""INSERT INTO {table} (tenant, digest, {", ".join(names)})
            SELECT sessions.tenant, {digest}, {", ".join(f"former.{name}" for name in names)}
            FROM former JOIN sessions ON sessions.id = former.session_id"""
    )
    op.drop_table("former")
    op.create_index(f"{table}_by_digest", table, ["digest", "tenant"])


def _number(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), autoincrement=False, nullable=False)


def _digest_of(text: str, data: bytes) -> str:
    return base64.b64encode(hashlib.sha256(text.encode() + data).digest()[:15]).decode()
