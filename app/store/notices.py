"""Notices: what happened to a session outside its turns."""

from collections.abc import Sequence

from msgspec.structs import asdict
from sqlmodel import select, update

from app.store.orm import as_value
from app.store.tables import NoticeRow, SessionRow
from app.store.tx import Tx
from app.values.sessions import Notice


def add(tx: Tx, session_id: str, notices: Sequence[Notice]) -> None:
    if tx.orm.run(
        update(SessionRow).filter_by(id=session_id).values(unread=SessionRow.unread + len(notices))
    ):
        for notice in notices:
            tx.orm.add(NoticeRow(session_id=session_id, **asdict(notice)))


def deliver(tx: Tx, session_id: str) -> tuple[Notice, ...]:
    tx.orm.run(update(SessionRow).filter_by(id=session_id).values(unread=0))
    delivering = update(NoticeRow).filter_by(session_id=session_id, delivered=0).values(delivered=1)
    rows = tx.orm.rows(delivering.returning(NoticeRow))
    return tuple(as_value(row, Notice) for row in sorted(rows, key=lambda row: row["id"]))


def page(tx: Tx, session_id: str, after: str | None, limit: int) -> list[Notice]:
    query = select(NoticeRow).where(NoticeRow.session_id == session_id, NoticeRow.id > (after or ""))
    return [as_value(row, Notice) for row in tx.orm.all(query.order_by(NoticeRow.id).limit(limit))]
