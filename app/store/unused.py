"""Sessions that a warming started and nobody has written in. No list shows them."""

from sqlmodel import and_, exists, select

from app.store import jobs
from app.store.tables import JobRow, MessageRow, SessionRow, TurnRow
from app.store.tx import Tx

JOB = "erase_unused"
"""The kind of job that marks such a session, and erases it in the end."""
_KEPT_SECONDS = 24 * 3600

IS_UNUSED = and_(
    exists(select(JobRow.id).filter_by(session_id=SessionRow.id, kind=JOB)),
    ~exists(select(TurnRow.id).filter_by(session_id=SessionRow.id)),
    ~exists(select(MessageRow.number).filter_by(session_id=SessionRow.id)),
)


def mark(tx: Tx, session_id: str, now: float) -> None:
    jobs.schedule(tx, session_id, JOB, now + _KEPT_SECONDS)


def is_unused(tx: Tx, session_id: str) -> bool:
    return bool(tx.orm.all(select(SessionRow.id).filter_by(id=session_id).where(IS_UNUSED)))
