"""Browsers' short-lived credentials, for one user or one session, known by their digests alone."""

from sqlmodel import col, delete, update

from app.store.orm import as_value
from app.store.tables import SessionRow, TokenRow
from app.store.tx import Row, Tx
from app.values.base import Value
from app.values.sessions import Browser


class Token(Value):
    tenant: str
    browser: Browser
    issuer: str
    """The id of the stored key that asked for it, or else the token's HMAC under the key that did."""


def add(tx: Tx, digest: str, token: Token, now: float, expires_at: float) -> None:
    """Store a token, and delete those that have expired."""
    browser = token.browser
    if browser.user is None:  # its holder is known only by the session, which now has a person's limits
        tx.orm.run(update(SessionRow).filter_by(id=browser.session_id).values(had_token=1))
    tx.orm.run(delete(TokenRow).where(col(TokenRow.expires_at) <= now))
    fields: Row = {
        "user_id": browser.user,
        "profile": browser.profile,
        "session_id": browser.session_id,
        "may_approve": int(browser.may_approve),
        "issuer": token.issuer,
    }
    tx.orm.add(TokenRow(digest=digest, subject=token.tenant, expires_at=expires_at, **fields))


def find(tx: Tx, digest: str, now: float) -> Token | None:
    """Return the token with this digest, or None if it has expired or has no issuer."""
    sql = """SELECT subject, user_id, profile, session_id, may_approve, issuer FROM tokens
             WHERE digest = :digest AND issuer IS NOT NULL AND expires_at > :now"""
    if (row := tx.one(sql, digest=digest, now=now)) is None:
        return None
    return Token(row["subject"], as_value(row | {"user": row["user_id"]}, Browser), row["issuer"])


def revoke_for_session(tx: Tx, session_id: str) -> None:
    tx.orm.run(delete(TokenRow).filter_by(session_id=session_id))


def revoke_for_user(tx: Tx, tenant: str, user: str) -> None:
    """Delete a user's tokens on every profile, with the tokens of that user's sessions."""
    tx.orm.run(delete(TokenRow).filter_by(subject=tenant, user_id=user))
