"""Counters whose numbers become visible in order, since a writer holds the lock until it commits."""

from sqlmodel import col

from app.store.tables import CounterRow
from app.store.tx import Tx


def advance(tx: Tx, name: str, by: int = 1) -> int:
    """Lock the counter, add to it, and return its new value."""
    counting = tx.orm.insert(CounterRow).values(name=name, value=by)
    counting = counting.on_conflict_do_update(index_elements=["name"], set_={"value": CounterRow.value + by})
    return int(tx.orm.values(counting.returning(col(CounterRow.value)))[0])
