"""A transaction, which runs statements on SQLite or PostgreSQL in one of two ways.

- `tx.orm` runs statements that are built from the SQLModel classes. This is the rule.
- `tx.run`, `tx.all` and the rest send plain SQL straight to the driver. They are only for the hot path: what
  an ordinary turn, `/v1` request or relayed request runs. Building and running such a statement in SQLAlchemy
  takes far longer than the database needs for it. `tests/store/test_hot_path.py` holds the two apart.

Plain SQL has `:name` parameters and two spellings that are translated: `NOW()` is the database's clock in
seconds, and `IN :names` takes a list.

Statements run in the order in which they are given. On PostgreSQL, plain ones wait until a result is needed,
and then travel together: see `pipeline.py`.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, PoolProxiedConnection

from app.store.orm import CLOCKS, Orm
from app.store.orm import Row as Row
from app.values.base import dumps_text

T = TypeVar("T")
Outcome = tuple[int, Sequence[str], list[tuple[Any, ...]]]
"""The number of rows that a statement changed, and the names of the columns and the rows that it returned."""


class WrongAssumption(Exception):
    """A result was not what `Tx.assume` expected, so the transaction runs again and waits for each result."""


class Result:
    """What a statement came to. Asking for it sends the statement, if that is still waiting."""

    def __init__(self, outcome: Callable[[], Outcome]) -> None:
        self.outcome = outcome

    def count(self) -> int:
        """Return the number of rows changed."""
        return self.outcome()[0]

    def rows(self) -> list[Row]:
        _, names, rows = self.outcome()
        return [dict(zip(names, row, strict=True)) for row in rows]

    def values(self) -> list[Any]:
        """Return each row's value, for a query of one column."""
        return [value for (value,) in self.outcome()[2]]

    def value(self) -> Any:
        """Return the first row's value, or None."""
        return next(iter(self.values()), None)


@functools.lru_cache(maxsize=1024)
def _for_sqlite(sql: str) -> str:
    sql = sql.replace("NOW()", CLOCKS["sqlite"])
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)


class Tx:
    """A transaction on SQLite, where each statement runs at once. PostgreSQL's is a subclass."""

    sqlite = True
    holds_unicode = True
    """Whether the database's encoding has every character."""

    def __init__(self, engine: Engine, pooled: PoolProxiedConnection) -> None:
        self._engine, self._pooled = engine, pooled
        self._connection: Any = pooled.dbapi_connection

    @functools.cached_property
    def orm(self) -> Orm:
        """The runner of built statements. Made on first use, it costs the hot path nothing."""
        return Orm(Connection(self._engine, self._pooled), self.flush)

    def run(self, sql: str, /, **parameters: Any) -> Result:
        if "IN :" in sql:
            parameters = {k: dumps_text(v) if isinstance(v, list) else v for k, v in parameters.items()}
        cursor = self._connection.execute(_for_sqlite(sql), parameters)
        rows = cursor.fetchall()
        return Result(lambda: (cursor.rowcount, [column[0] for column in cursor.description or ()], rows))

    def run_many(self, sql: str, rows: Iterable[Row]) -> Result:
        """Run a statement that returns nothing, once for each row of parameters."""
        count = self._connection.executemany(_for_sqlite(sql), rows).rowcount
        return Result(lambda: (count, (), []))

    def assume(self, usual: T, actual: Callable[[], T]) -> T:
        """Return `actual()`, a part of a result such as its count, which is nearly always `usual`.

        PostgreSQL returns `usual` without waiting, and runs the transaction again if that proves wrong.
        """
        return actual()

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        return self.run(sql, **parameters).rows()

    def one(self, sql: str, /, **parameters: Any) -> Row | None:
        return next(iter(self.run(sql, **parameters).rows()), None)

    def values(self, sql: str, /, **parameters: Any) -> list[Any]:
        return self.run(sql, **parameters).values()

    def value(self, sql: str, /, **parameters: Any) -> Any:
        return self.run(sql, **parameters).value()

    def flush(self) -> None:
        """Send the statements that wait."""

    # The rest is for `Database` alone.

    def begin(self, *, reads: bool) -> None:
        self._connection.execute("BEGIN")

    def prepare_commit(self) -> None:
        """Finish whatever may be retried after a lost connection, which the commit itself may not."""

    def commit(self) -> None:
        self._connection.commit()

    def rollback(self) -> None:
        self._connection.rollback()
