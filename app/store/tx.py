"""A transaction, in which the same SQL runs on SQLite and on PostgreSQL.

Statements go straight to the driver, because a turn's statements would otherwise cost more in
SQLAlchemy than in the database. They use `:name` parameters and two spellings that are translated:
`NOW()` is the database's clock in seconds, and `IN :names` takes a list.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from app.values import pages
from app.values.base import Value, dumps_text

T = TypeVar("T")
V = TypeVar("V", bound=Value)
Row = dict[str, Any]
"""A row by the names of its columns. A query names each expression with `AS`."""
_ROWS_A_STATEMENT = 100


@functools.lru_cache(maxsize=1024)
def _for_sqlite(sql: str) -> str:
    sql = sql.replace("NOW()", "((julianday('now') - 2440587.5) * 86400.0)")
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)


@functools.lru_cache(maxsize=1024)
def _for_postgresql(sql: str) -> str:
    sql = sql.replace("NOW()", "date_part('epoch', clock_timestamp())").replace("%", "%%")
    return re.sub(r":(\w+)", r"%(\1)s", re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql))


class Tx:
    def __init__(self, connection: Any, *, sqlite: bool) -> None:
        self.sqlite = sqlite
        self._cursor = connection.cursor()
        self._translate = _for_sqlite if sqlite else _for_postgresql

    def _execute(self, sql: str, parameters: dict[str, Any]) -> Any:
        if self.sqlite and "IN :" in sql:
            parameters = {k: dumps_text(v) if isinstance(v, list) else v for k, v in parameters.items()}
        return self._cursor.execute(self._translate(sql), parameters)

    def run(self, sql: str, /, **parameters: Any) -> int:
        """Returns the number of rows changed."""
        return int(self._execute(sql, parameters).rowcount)

    def run_many(self, sql: str, rows: Iterable[dict[str, Any]]) -> int:
        """Returns the number of rows changed."""
        if self.sqlite:
            return int(self._cursor.executemany(self._translate(sql), rows).rowcount)
        # psycopg's `executemany` opens a pipeline, in which a frozen replica would keep its locks.
        return sum(self._execute(sql, row).rowcount for row in rows)

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """Many rows a statement, since each statement is a round trip or a wait for the interpreter."""
        values = f"({', '.join(['?' if self.sqlite else '%s'] * len(columns))})"
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            batch = rows[start : start + _ROWS_A_STATEMENT]
            sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES {', '.join([values] * len(batch))}"
            self._cursor.execute(sql, [row[name] for row in batch for name in columns])

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        cursor = self._execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def page(
        self, columns: str, size: str, rest: str, shape: Callable[[Row], T], /, **parameters: Any
    ) -> list[T]:
        """`SELECT columns rest`, where `rest` ends with `LIMIT :limit`. A large `size` ends it early."""
        count = pages.worth_reading(self.values(f"SELECT {size} {rest}", **parameters))
        rows = self.all(f"SELECT {columns} {rest}", **parameters | ({"limit": count} if count else {}))
        return pages.as_page(map(shape, rows), count)

    def one(self, sql: str, /, **parameters: Any) -> Row | None:
        rows = self.all(sql, **parameters)
        return rows[0] if rows else None

    def values(self, sql: str, /, **parameters: Any) -> list[Any]:
        """Each row's value, for a query of one column."""
        return [value for (value,) in self._execute(sql, parameters).fetchall()]

    def value(self, sql: str, /, **parameters: Any) -> Any:
        """The first row's value, or None."""
        values = self.values(sql, **parameters)
        return values[0] if values else None


def take(row: Row, kind: type[V]) -> V:
    """Build a value from the columns that have its fields' names. Other fields keep their defaults."""
    return kind(**{name: row[name] for name in kind.__struct_fields__ if name in row})


def matching(**columns: Any) -> str:
    """A condition that each named column equals its parameter, leaving out those whose value is None."""
    return (
        " AND ".join(f"{name} = :{name}" for name, value in columns.items() if value is not None) or "1 = 1"
    )
