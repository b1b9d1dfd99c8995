"""Finding what has to be erased: a user's rows, and sessions past their retention."""

from app.store import sessions
from app.store.tx import Tx
from app.values.sessions import Session


def erase_learning(tx: Tx, tenant: str, user: str) -> None:
    """A user's memory and learned skills, in every profile."""
    for table in ("memories", "skills"):
        sql = f"DELETE FROM {table} WHERE tenant = :tenant AND owner = :owner"
        tx.run(sql, tenant=tenant, owner=f"user:{user}")


def idle_sessions(tx: Tx, since: float, after: str, limit: int) -> list[str]:
    sql = "SELECT id FROM sessions WHERE id > :after AND updated_at < :since ORDER BY id LIMIT :limit"
    return [session_id for (session_id,) in tx.all(sql, since=since, after=after, limit=limit)]


def erase_if_idle(tx: Tx, session_id: str, since: float) -> Session | None:
    """None if somebody holds the session, or has used or erased it since it was listed."""
    if sessions.lock(tx, session_id) != 0:
        return None
    session = sessions.get(tx, session_id, None)
    if session.updated_at >= since:
        return None
    sessions.erase(tx, session)
    return session
