"""Sign-ins to the console: the tokens that belong to no session."""

from app.store.tx import Tx


def add(tx: Tx, digest: str, admin: str, now: float, expires_at: float) -> None:
    """Expired sign-ins are dropped on the way."""
    tx.run("DELETE FROM tokens WHERE session_id IS NULL AND expires_at <= :now", now=now)
    tx.run(
        "INSERT INTO tokens (digest, subject, expires_at) VALUES (:digest, :admin, :expires_at)",
        digest=digest,
        admin=admin,
        expires_at=expires_at,
    )


def find(tx: Tx, digests: list[str], now: float) -> str | None:
    """The one of `digests` that is signed in."""
    sql = "SELECT digest FROM tokens WHERE digest IN :digests AND session_id IS NULL AND expires_at > :now"
    digest: str | None = tx.value(sql, digests=digests, now=now)
    return digest


def remove(tx: Tx, digests: list[str]) -> None:
    tx.run("DELETE FROM tokens WHERE digest IN :digests AND session_id IS NULL", digests=digests)
