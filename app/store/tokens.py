"""Short-lived credentials for one session, known by their digests alone."""

from app.store.tx import Tx
from app.values.base import Value


class Token(Value):
    session_id: str
    tenant: str
    may_approve: bool
    issuer: str
    """The token's HMAC under the key that asked for it. Without the token, it says nothing of the key."""


def add(tx: Tx, digest: str, token: Token, now: float, expires_at: float) -> None:
    """Expired tokens are dropped on the way."""
    tx.run("DELETE FROM tokens WHERE session_id IS NOT NULL AND expires_at <= :now", now=now)
    tx.run(
        """INSERT INTO tokens (digest, session_id, subject, expires_at, may_approve, issuer)
           VALUES (:digest, :session_id, :tenant, :expires_at, :may_approve, :issuer)""",
        digest=digest,
        session_id=token.session_id,
        tenant=token.tenant,
        expires_at=expires_at,
        may_approve=int(token.may_approve),
        issuer=token.issuer,
    )


def find(tx: Tx, digest: str, now: float) -> Token | None:
    """None if it has expired or has no issuer."""
    row = tx.one(
        "SELECT session_id, subject, may_approve, issuer FROM tokens"
        " WHERE digest = :digest AND issuer IS NOT NULL AND expires_at > :now",
        digest=digest,
        now=now,
    )
    if row is None:
        return None
    return Token(row["session_id"], row["subject"], bool(row["may_approve"]), row["issuer"])


def revoke(tx: Tx, session_id: str) -> None:
    tx.run("DELETE FROM tokens WHERE session_id = :session_id", session_id=session_id)
