"""A transaction, which runs statements on SQLite or PostgreSQL in one of two ways.

- `tx.orm` runs statements that are built from the SQLModel classes. This is the rule.
- `tx.run`, `tx.all` and the rest send plain SQL straight to the driver. They are only for the hot path: what
  an ordinary turn, `/v1` request or relayed request runs. Building and running such a statement in SQLAlchemy
  takes far longer than the database needs for it. `tests/store/test_hot_path.py` holds the two apart.

Plain SQL has `:name` parameters and two spellings that are translated: `NOW()` is the database's clock in
seconds, and `IN :names` takes a list.
"""

import functools
import re
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Engine, PoolProxiedConnection

from app.store.orm import CLOCKS, Orm
from app.store.orm import Row as Row
from app.values.base import dumps_text


@functools.lru_cache(maxsize=1024)
def _for_sqlite(sql: str) -> str:
    sql = sql.replace("NOW()", CLOCKS["sqlite"])
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)


@functools.lru_cache(maxsize=1024)
def _for_postgresql(sql: str) -> str:
    sql = sql.replace("NOW()", CLOCKS["postgresql"]).replace("%", "%%")
    return re.sub(r":(\w+)", r"%(\1)s", re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql))


class Tx:
    def __init__(self, engine: Engine, pooled: PoolProxiedConnection) -> None:
        self.sqlite = engine.dialect.name == "sqlite"
        self._engine, self._pooled = engine, pooled
        self._cursor: Any = pooled.cursor()
        self._translate = _for_sqlite if self.sqlite else _for_postgresql

    @functools.cached_property
    def orm(self) -> Orm:
        """The runner of built statements. Made on first use, it costs the hot path nothing."""
        return Orm(Connection(self._engine, self._pooled))

    def _execute(self, sql: str, parameters: dict[str, Any]) -> Any:
        if self.sqlite and "IN :" in sql:
            parameters = {k: dumps_text(v) if isinstance(v, list) else v for k, v in parameters.items()}
        return self._cursor.execute(self._translate(sql), parameters)

    def run(self, sql: str, /, **parameters: Any) -> int:
        """Run a statement and return the number of rows changed."""
        return int(self._execute(sql, parameters).rowcount)

    def run_many(self, sql: str, rows: Iterable[dict[str, Any]]) -> int:
        """Run a statement once for each row of parameters, and return the number of rows changed."""
        if self.sqlite:
            return int(self._cursor.executemany(self._translate(sql), rows).rowcount)
        # psycopg's `executemany` opens a pipeline, in which a frozen replica would keep its locks.
        return sum(self._execute(sql, row).rowcount for row in rows)

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        cursor = self._execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def one(self, sql: str, /, **parameters: Any) -> Row | None:
        rows = self.all(sql, **parameters)
        return rows[0] if rows else None

    def values(self, sql: str, /, **parameters: Any) -> list[Any]:
        """Return each row's value, for a query of one column."""
        return [value for (value,) in self._execute(sql, parameters).fetchall()]

    def value(self, sql: str, /, **parameters: Any) -> Any:
        """Return the first row's value, or None."""
        values = self.values(sql, **parameters)
        return values[0] if values else None
