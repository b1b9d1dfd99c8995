"""Stored API keys. Each change has a number, so that a replica can read only what it has not seen."""

from msgspec.structs import asdict
from sqlalchemy import select as select_columns
from sqlmodel import col, or_, select, update

from app.store import counters
from app.store.orm import as_value, given
from app.store.tables import ApiKeyRow
from app.store.tx import Tx
from app.values.api_keys import ApiKey, KeyCheck

_COUNTER = "api_keys"


def add(tx: Tx, key: ApiKey, digest: str) -> None:
    tx.orm.add(ApiKeyRow(**asdict(key), digest=digest, revision=counters.advance(tx, _COUNTER)))


def revoke(tx: Tx, key_id: str, admin: str, now: float) -> None:
    """Mark a key as revoked, unless it is already. The row stays, which is how other replicas learn of it."""
    change = {"revoked_at": now, "revoked_by": admin, "revision": counters.advance(tx, _COUNTER)}
    tx.orm.run(update(ApiKeyRow).filter_by(id=key_id, revoked_at=None).values(change))


def find(tx: Tx, key_id: str, tenant: str | None) -> ApiKey | None:
    row = tx.orm.first(select(ApiKeyRow).filter_by(id=key_id, **given(tenant=tenant)))
    return None if row is None else as_value(row, ApiKey)


def page(tx: Tx, tenant: str | None, before: str | None, limit: int, *, revoked: bool) -> list[ApiKey]:
    """Return keys, newest first. The revoked ones are among them only if `revoked` is true."""
    query = select(ApiKeyRow).filter_by(**given(tenant=tenant))
    if not revoked:
        query = query.filter_by(revoked_at=None)
    if before is not None:
        query = query.where(ApiKeyRow.id < before)
    return [
        as_value(row, ApiKey) for row in tx.orm.all(query.order_by(col(ApiKeyRow.id).desc()).limit(limit))
    ]


def any_made(tx: Tx) -> bool:
    return tx.orm.first(select(ApiKeyRow.id).limit(1)) is not None


def any_working(tx: Tx, now: float) -> bool:
    unexpired = or_(col(ApiKeyRow.expires_at).is_(None), col(ApiKeyRow.expires_at) > now)
    return tx.orm.first(select(ApiKeyRow.id).filter_by(revoked_at=None).where(unexpired).limit(1)) is not None


def has_change(tx: Tx, key: KeyCheck) -> bool:
    """Whether this key's making or revocation is still there. A lost change's number is used again."""
    query = select(ApiKeyRow.id).filter_by(id=key.id, **given(revoked_at=key.revoked_at))
    return tx.orm.first(query) is not None


def changed_since(tx: Tx, revision: int, limit: int) -> list[KeyCheck]:
    """Return the keys that were made or revoked after this change, in the order in which that happened."""
    query = select_columns(*ApiKeyRow.columns(*KeyCheck.__struct_fields__))
    query = query.where(col(ApiKeyRow.revision) > revision).order_by(col(ApiKeyRow.revision)).limit(limit)
    return as_value(tx.orm.rows(query), list[KeyCheck])
