"""Records each owner's latest erasure of memory or of a learned skill, which is read with each session."""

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
"""The id of a session's latest erasure. `OF_A_SESSION` is the same subquery for the hot path."""


def record(tx: Tx, owner: Owner) -> bool:
    """Record an erasure. Return False, and record nothing, if no session could hold a copy."""
    if owner.user is None or not tx.orm.exists(
        SessionRow, user_id=owner.user, tenant=owner.tenant, profile=owner.profile
    ):
        return False
    tx.orm.put(ErasureRow(id=new_id("era"), **owner.columns))
    return True


def latest(tx: Tx, owner: Owner) -> str | None:
    return tx.orm.first(select(ErasureRow.id).filter_by(**owner.columns))
