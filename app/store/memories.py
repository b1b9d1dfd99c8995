"""Stores memory, in a row for each owner and target."""

import msgspec
import sqlmodel
from sqlmodel import select, update

from app.store.tables import MemoryRow
from app.store.tx import Row, Tx
from app.values.base import dumps_text, new_id
from app.values.learning import LIMITS, Memory, MemoryEntry, Owner, Target, owner_key

_entries = msgspec.json.Decoder(tuple[MemoryEntry, ...]).decode


def _from_rows(rows: list[Row]) -> Memory:
    entries = {row["target"]: _entries(row["entries"]) for row in rows}
    return Memory(
        {target: entries.get(target, ()) for target in LIMITS},
        {row["target"]: row["revision"] for row in rows},
    )


def get(tx: Tx, owner: Owner) -> Memory:
    return _from_rows(tx.orm.rows(select(MemoryRow).filter_by(**owner.columns)))


def lock(tx: Tx, owner: Owner) -> Memory:
    """Read the memory and keep other writers out until the transaction ends."""
    locking = (
        update(MemoryRow).filter_by(**owner.columns).values(revision=MemoryRow.revision).returning(MemoryRow)
    )
    return _from_rows([row for target in LIMITS for row in tx.orm.rows(locking.filter_by(target=target))])


def put(tx: Tx, owner: Owner, memory: Memory, target: Target) -> Memory:
    """Store one target of a locked memory.

    A row that did not exist could not be locked. Of two first writers one fails on the key, and its
    transaction runs again.
    """
    revision = new_id("rev")
    entries = tuple(entry.replace(revision=entry.revision or revision) for entry in memory.entries[target])
    row = MemoryRow(target=target, revision=revision, entries=dumps_text(entries), **owner.columns)
    (tx.orm.put if target in memory.revisions else tx.orm.add)(row)
    return Memory(memory.entries | {target: entries}, memory.revisions | {target: revision})


def owners(tx: Tx, tenant: str, user: str) -> list[Owner]:
    """Return the user as an owner in each profile that has a memory of them."""
    query = select(MemoryRow.profile).filter_by(tenant=tenant, owner=owner_key(user)).distinct()
    return [Owner(tenant, profile, user) for profile in tx.orm.all(query)]


def delete(tx: Tx, owner: Owner) -> None:
    tx.orm.run(sqlmodel.delete(MemoryRow).filter_by(**owner.columns))
