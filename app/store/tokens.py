"""Short-lived credentials for one session, known by their digests alone."""

from app.store.tx import Tx


def add(tx: Tx, digest: str, session_id: str, tenant: str | None, now: float, expires_at: float) -> bool:
    """False if `tenant` has no such session. Expired tokens are dropped on the way."""
    tx.run("DELETE FROM tokens WHERE session_id IS NOT NULL AND expires_at <= :now", now=now)
    owner = tx.value("SELECT tenant FROM sessions WHERE id = :id", id=session_id)
    if owner is None or tenant not in (None, owner):
        return False
    tx.run(
        "INSERT INTO tokens (digest, session_id, subject, expires_at)"
        " VALUES (:digest, :session_id, :owner, :expires_at)",
        digest=digest,
        session_id=session_id,
        owner=owner,
        expires_at=expires_at,
    )
    return True


def find(tx: Tx, digest: str, now: float) -> tuple[str, str] | None:
    """The session and the tenant of a token that has not expired."""
    return tx.one(
        "SELECT session_id, subject FROM tokens"
        " WHERE digest = :digest AND session_id IS NOT NULL AND expires_at > :now",
        digest=digest,
        now=now,
    )


def revoke(tx: Tx, session_id: str) -> None:
    tx.run("DELETE FROM tokens WHERE session_id = :session_id", session_id=session_id)
