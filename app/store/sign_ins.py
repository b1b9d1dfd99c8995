"""Sign-ins to the console: the tokens that belong to no session and no user."""

from sqlmodel import col, delete, select

from app.store.tables import TokenRow
from app.store.tx import Tx


def add(tx: Tx, digest: str, admin: str, now: float, expires_at: float) -> None:
    """Store a sign-in, and delete those that have expired."""
    tx.orm.run(delete(TokenRow).where(col(TokenRow.expires_at) <= now))
    tx.orm.add(TokenRow(digest=digest, subject=admin, expires_at=expires_at))


def find(tx: Tx, digests: list[str], now: float) -> str | None:
    """Return the one of `digests` that is signed in, if any."""
    query = select(TokenRow.digest).where(col(TokenRow.digest).in_(digests), TokenRow.expires_at > now)
    return tx.orm.first(query.filter_by(session_id=None, user_id=None))


def remove(tx: Tx, digests: list[str]) -> None:
    tx.orm.run(
        delete(TokenRow).filter_by(session_id=None, user_id=None).where(col(TokenRow.digest).in_(digests))
    )
