"""Each owner's latest erasure of memory or of a learned skill. A session's row is read together with it."""

from sqlmodel import col, select

from app.store.tables import ErasureRow, SessionRow
from app.store.tx import Tx
from app.values.base import new_id
from app.values.learning import Owner, owner_key

OF_A_SESSION = f"""(SELECT erasures.id FROM erasures WHERE erasures.tenant = sessions.tenant
    AND erasures.owner = '{owner_key("")}' || sessions.user_id AND erasures.profile = sessions.profile)"""
LATEST = select(ErasureRow.id).filter_by(
    tenant=SessionRow.tenant, owner=owner_key("") + col(SessionRow.user_id), profile=SessionRow.profile
)
"""`OF_A_SESSION` for queries that are not on the hot path."""


def record(tx: Tx, owner: Owner) -> bool:
    """Records nothing, and returns False, if the owner has no session that could hold a copy."""
    if owner.user is None or not tx.orm.exists(
        SessionRow, user_id=owner.user, tenant=owner.tenant, profile=owner.profile
    ):
        return False
    tx.orm.put(ErasureRow(id=new_id("era"), **owner.columns))
    return True


def latest(tx: Tx, owner: Owner) -> str | None:
    return tx.orm.first(select(ErasureRow.id).filter_by(**owner.columns))
