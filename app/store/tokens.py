"""Short-lived credentials for one session, known by their digests alone."""

from app.store.tx import Tx


def add(
    tx: Tx, digest: str, session_id: str, tenant: str, now: float, expires_at: float, *, may_approve: bool
) -> None:
    """Expired tokens are dropped on the way."""
    tx.run("DELETE FROM tokens WHERE session_id IS NOT NULL AND expires_at <= :now", now=now)
    tx.run(
        """INSERT INTO tokens (digest, session_id, subject, expires_at, may_approve)
           VALUES (:digest, :session_id, :tenant, :expires_at, :may_approve)""",
        digest=digest,
        session_id=session_id,
        tenant=tenant,
        expires_at=expires_at,
        may_approve=int(may_approve),
    )


def find(tx: Tx, digest: str, now: float) -> tuple[str, str, bool] | None:
    """The session and the tenant of a token that has not expired, and whether it may approve."""
    row = tx.one(
        "SELECT session_id, subject, may_approve FROM tokens"
        " WHERE digest = :digest AND session_id IS NOT NULL AND expires_at > :now",
        digest=digest,
        now=now,
    )
    return None if row is None else (row["session_id"], row["subject"], bool(row["may_approve"]))


def revoke(tx: Tx, session_id: str) -> None:
    tx.run("DELETE FROM tokens WHERE session_id = :session_id", session_id=session_id)
