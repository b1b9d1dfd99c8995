"""Notices: what happened to a session outside its turns."""

from collections.abc import Sequence

from app.store.tx import Tx
from app.values.sessions import Notice


def add(tx: Tx, session_id: str, notices: Sequence[Notice]) -> None:
    if tx.run(
        "UPDATE sessions SET unread = unread + :count WHERE id = :id", id=session_id, count=len(notices)
    ):
        tx.run_many(
            "INSERT INTO notices (session_id, id, text, created_at) VALUES (:session_id, :id, :text, :at)",
            [{"session_id": session_id, "id": n.id, "text": n.text, "at": n.created_at} for n in notices],
        )


def deliver(tx: Tx, session_id: str) -> tuple[Notice, ...]:
    tx.run("UPDATE sessions SET unread = 0 WHERE id = :id", id=session_id)
    rows = tx.all(
        """UPDATE notices SET delivered = 1 WHERE session_id = :id AND delivered = 0
           RETURNING id, text, created_at""",
        id=session_id,
    )
    return tuple(Notice(**row) for row in sorted(rows, key=lambda row: row["id"]))


def page(tx: Tx, session_id: str, after: str | None, limit: int) -> list[Notice]:
    rows = tx.all(
        """SELECT id, text, created_at FROM notices WHERE session_id = :id AND id > :after
           ORDER BY id LIMIT :limit""",
        id=session_id,
        after=after or "",
        limit=limit,
    )
    return [Notice(**row) for row in rows]
