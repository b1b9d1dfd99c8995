"""Moves a session's automatic title along. Each write is conditional, so a title that someone set stays."""

from sqlmodel import update

from app.store.tables import SessionRow
from app.store.tx import Tx


def mark_pending(tx: Tx, session_id: str) -> bool:
    """Record that a title is on its way. Return False if it is too late for one."""
    return _change(tx, session_id, None, title_state="pending")


def put_off(tx: Tx, session_id: str) -> None:
    """Let a later turn mark the title as pending again."""
    _change(tx, session_id, "pending", title_state=None)


def settle(tx: Tx, session_id: str, title: str | None) -> None:
    """Store the pending title, or record that there will be none."""
    _change(tx, session_id, "pending", title_state="settled", title=title)


def _change(tx: Tx, session_id: str, expected: str | None, **values: str | None) -> bool:
    untitled = update(SessionRow).filter_by(id=session_id, title=None, title_state=expected)
    return bool(tx.orm.run(untitled.values(values)))
