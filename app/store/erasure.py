"""Erasing a session, what was learned of a user, and sessions past their retention."""

from collections.abc import Callable

from app.store import blocks, sessions
from app.store.sharing import cleanup
from app.store.tx import Tx
from app.values.learning import owner_key
from app.values.sessions import Session


def erase_session(tx: Tx, session: Session) -> None:
    """Foreign keys take the session's other rows with it."""
    tx.run(
        """UPDATE calls SET session_id = NULL, turn_id = NULL, response_id = NULL, detail = NULL
           WHERE session_id = :id""",
        id=session.id,
    )
    _erase_owned(tx, session.tenant, owner_key(None, session.id))
    blocks.release(tx, session.id)
    cleanup.release(tx, session.id)  # after the blocks, which is the order in which writers lock them
    tx.run("DELETE FROM sessions WHERE id = :id", id=session.id)


def erase_learning(tx: Tx, tenant: str, user: str) -> None:
    """A user's memory and learned skills, in every profile."""
    _erase_owned(tx, tenant, owner_key(user))


def idle_sessions(tx: Tx, since: float, after: str, limit: int) -> list[str]:
    sql = "SELECT id FROM sessions WHERE id > :after AND updated_at < :since ORDER BY id LIMIT :limit"
    return tx.values(sql, since=since, after=after, limit=limit)


def erase_if(tx: Tx, session_id: str, unused: Callable[[Session], bool]) -> Session | None:
    """None if somebody holds the session or has erased it, or if it is no longer `unused`."""
    if sessions.lock(tx, session_id) != 0:
        return None
    session = sessions.get(tx, session_id, None)
    if not unused(session):
        return None
    erase_session(tx, session)
    return session


def _erase_owned(tx: Tx, tenant: str, owner: str) -> None:
    for table in ("memories", "skills", "erasures"):
        tx.run(f"DELETE FROM {table} WHERE tenant = :tenant AND owner = :owner", tenant=tenant, owner=owner)
