"""Short-lived credentials for one session, known by their digests alone."""

from sqlmodel import col, delete

from app.store.orm import as_value
from app.store.tables import TokenRow
from app.store.tx import Row, Tx
from app.values.base import Value


class Token(Value):
    session_id: str
    tenant: str
    may_approve: bool
    issuer: str
    """The token's HMAC under the key that asked for it. Without the token, it says nothing of the key."""


def add(tx: Tx, digest: str, token: Token, now: float, expires_at: float) -> None:
    """Store a token, and delete those that have expired."""
    tx.orm.run(delete(TokenRow).where(col(TokenRow.session_id).is_not(None), col(TokenRow.expires_at) <= now))
    fields: Row = {
        "session_id": token.session_id,
        "may_approve": int(token.may_approve),
        "issuer": token.issuer,
    }
    tx.orm.add(TokenRow(digest=digest, subject=token.tenant, expires_at=expires_at, **fields))


def find(tx: Tx, digest: str, now: float) -> Token | None:
    """Return the token with this digest, or None if it has expired or has no issuer."""
    sql = """SELECT session_id, subject AS tenant, may_approve, issuer FROM tokens
             WHERE digest = :digest AND issuer IS NOT NULL AND expires_at > :now"""
    row = tx.one(sql, digest=digest, now=now)
    return None if row is None else as_value(row, Token)


def revoke(tx: Tx, session_id: str) -> None:
    tx.orm.run(delete(TokenRow).filter_by(session_id=session_id))
