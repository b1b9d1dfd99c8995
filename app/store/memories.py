"""Memory: a row for each owner and target."""

import msgspec

from app.store.tx import Row, Tx
from app.values.base import dumps_text, new_id
from app.values.learning import LIMITS, Memory, MemoryEntry, Owner, Target

_OWNED = "tenant = :tenant AND owner = :owner AND profile = :profile"
_entries = msgspec.json.Decoder(tuple[MemoryEntry, ...]).decode


def _from_rows(rows: list[Row]) -> Memory:
    entries = {row["target"]: _entries(row["entries"]) for row in rows}
    return Memory(
        {target: entries.get(target, ()) for target in LIMITS},
        {row["target"]: row["revision"] for row in rows},
    )


def get(tx: Tx, owner: Owner) -> Memory:
    return _from_rows(
        tx.all(f"SELECT target, revision, entries FROM memories WHERE {_OWNED}", **owner.columns)
    )


def lock(tx: Tx, owner: Owner) -> Memory:
    """Read the memory and keep other writers out until the transaction ends."""
    sql = f"""UPDATE memories SET revision = revision WHERE {_OWNED} AND target = :target
              RETURNING target, revision, entries"""
    return _from_rows([row for target in LIMITS for row in tx.all(sql, target=target, **owner.columns)])


def put(tx: Tx, owner: Owner, memory: Memory, target: Target) -> Memory:
    """Store one target of a locked memory.

    A row that did not exist could not be locked. Of two first writers one fails on the key, and its
    transaction runs again.
    """
    if target in memory.revisions:
        sql = f"""UPDATE memories SET revision = :revision, entries = :entries
                  WHERE {_OWNED} AND target = :target"""
    else:
        sql = """INSERT INTO memories (tenant, owner, profile, target, revision, entries)
                 VALUES (:tenant, :owner, :profile, :target, :revision, :entries)"""
    revision = new_id("rev")
    entries = tuple(entry.replace(revision=entry.revision or revision) for entry in memory.entries[target])
    tx.run(sql, target=target, revision=revision, entries=dumps_text(entries), **owner.columns)
    return Memory(memory.entries | {target: entries}, memory.revisions | {target: revision})


def owners(tx: Tx, tenant: str, user: str) -> list[Owner]:
    """The user, in each profile that remembers something."""
    sql = "SELECT DISTINCT profile FROM memories WHERE tenant = :tenant AND owner = :owner"
    profiles = tx.values(sql, **Owner(tenant, "", user).columns)
    return [Owner(tenant, profile, user) for profile in profiles]


def delete(tx: Tx, owner: Owner) -> None:
    tx.run(f"DELETE FROM memories WHERE {_OWNED}", **owner.columns)
