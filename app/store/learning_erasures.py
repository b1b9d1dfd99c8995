"""Each owner's latest erasure of memory or of a learned skill. A session's row is read together with it."""

from app.store.tx import Tx
from app.values.base import new_id
from app.values.learning import Owner, owner_key

OF_A_SESSION = f"""(SELECT erasures.id FROM erasures WHERE erasures.tenant = sessions.tenant
    AND erasures.owner = '{owner_key("")}' || sessions.user_id AND erasures.profile = sessions.profile)"""


def record(tx: Tx, owner: Owner) -> bool:
    """Records nothing, and returns False, if the owner has no session that could hold a copy."""
    return bool(
        tx.run(
            """INSERT INTO erasures (tenant, owner, profile, id) SELECT :tenant, :owner, :profile, :id
               WHERE EXISTS (SELECT 1 FROM sessions
                   WHERE user_id = :user AND tenant = :tenant AND profile = :profile)
               ON CONFLICT (tenant, owner, profile) DO UPDATE SET id = excluded.id""",
            id=new_id("era"),
            user=owner.user,
            **owner.columns,
        )
    )


def latest(tx: Tx, owner: Owner) -> str | None:
    sql = "SELECT id FROM erasures WHERE tenant = :tenant AND owner = :owner AND profile = :profile"
    found: str | None = tx.value(sql, **owner.columns)
    return found
