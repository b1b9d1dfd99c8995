"""Erases a session, what was learned of a user, and sessions past their retention."""

from collections.abc import Callable

from sqlmodel import delete, select, update

from app.store import blocks, sessions, spending
from app.store.sharing import cleanup
from app.store.tables import CallRow, ErasureRow, JobRow, MemoryRow, SessionRow, SkillRow
from app.store.tx import Tx
from app.values.learning import owner_key
from app.values.sessions import Session


def erase_session(tx: Tx, session: Session) -> None:
    """Erase a session and unlink its calls in the ledger. Foreign keys delete its other rows."""
    unlinked = {"session_id": None, "turn_id": None, "response_id": None, "detail": None, "shape": None}
    tx.orm.run(update(CallRow).filter_by(session_id=session.id).values(unlinked))
    _erase_owned(tx, session.tenant, owner_key(None, session.id))
    blocks.release(tx, session.id)
    cleanup.release(tx, session.id)  # after the blocks, which is the order in which writers lock them
    tx.orm.run(delete(SessionRow).filter_by(id=session.id))
    tx.orm.run(delete(JobRow).filter_by(session_id=session.id))
    spending.drop_lineage(tx, session.tenant, session.lineage)


def erase_learning(tx: Tx, tenant: str, user: str) -> None:
    """Erase a user's memory and learned skills in every profile."""
    _erase_owned(tx, tenant, owner_key(user))


def sessions_of(tx: Tx, tenant: str, user: str, limit: int) -> list[str]:
    """Return ids of the user's sessions, including those that no list shows."""
    return tx.orm.all(select(SessionRow.id).filter_by(tenant=tenant, user_id=user).limit(limit))


def idle_sessions(tx: Tx, since: float, after: str, limit: int) -> list[str]:
    query = select(SessionRow.id).where(SessionRow.id > after, SessionRow.updated_at < since)
    return tx.orm.all(query.order_by(SessionRow.id).limit(limit))


def erase_if(tx: Tx, session_id: str, unused: Callable[[Session], bool]) -> Session | None:
    """Erase and return the session, unless it is leased, is gone, or is no longer `unused`."""
    if sessions.lock(tx, session_id) != 0:
        return None
    session = sessions.get(tx, session_id, None)
    if not unused(session):
        return None
    erase_session(tx, session)
    return session


def _erase_owned(tx: Tx, tenant: str, owner: str) -> None:
    for model in (MemoryRow, SkillRow, ErasureRow):
        tx.orm.run(delete(model).filter_by(tenant=tenant, owner=owner))
