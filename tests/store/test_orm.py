"""Statements built from the SQLModel classes belong to their transaction, as plain SQL does."""

import asyncio

import pytest
from sqlalchemy import event
from sqlalchemy.engine.interfaces import CacheStats
from sqlmodel import select

from app.errors import StoreUnavailable
from app.store.tables import CounterRow

pytestmark = pytest.mark.store


def test_a_failed_transaction_is_undone_whole_and_takes_no_other_with_it(world, caplog):
    def adding(name, *, fail):
        def work(tx):
            tx.run("INSERT INTO counters (name, value) VALUES (:name, 1)", name=f"plain {name}")
            tx.orm.add(CounterRow(name=f"built {name}", value=1))
            if fail:
                tx.orm.add(CounterRow(name="a secret", value=None))

        return work

    async def together():
        writes = (database.write(adding(number, fail=number % 2)) for number in range(4))
        return await asyncio.gather(*writes, return_exceptions=True)

    database = world.services.database
    assert [isinstance(outcome, StoreUnavailable) for outcome in world.run(together())] == [False, True] * 2
    stored = world.sql("SELECT name FROM counters WHERE name LIKE '% %' ORDER BY name")
    assert stored == [("built 0",), ("built 2",), ("plain 0",), ("plain 2",)]
    assert "a secret" not in caplog.text


def test_a_statement_is_compiled_once_for_lists_of_any_length_and_reads_fresh_rows(world):
    database, cached, kept = world.services.database, [], []

    @event.listens_for(database.engine, "after_cursor_execute")
    def note(connection, cursor, sql, parameters, context, many):
        if "counters" in sql:
            cached.append(context.cache_hit is CacheStats.CACHE_HIT)

    def work(tx):
        for size in (1, 70_000):  # more than either database takes as separate parameters
            tx.orm.put(CounterRow(name="0", value=size))
            listed = tx.orm.among(CounterRow.name, list(map(str, range(size))))
            kept.extend(tx.orm.all(select(CounterRow).where(listed)))

    world.run(database.write(work))
    assert [row.value for row in kept] == [1, 70_000]
    assert cached[-2:] == [True, True]
