"""Runs statements that are built from the SQLModel classes, inside a transaction that is already open."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar, TypeVarTuple, overload

import msgspec
from sqlalchemy import ARRAY, ColumnElement, Connection, Executable, any_, bindparam, inspect
from sqlalchemy import Select as AnySelect
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlmodel import JSON, Double, Session, col, func, select, text
from sqlmodel.sql.expression import Select, SelectOfScalar

from app.store.tables import Table
from app.values import pages

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Query = AnySelect[*tuple[Any, ...]]
Row = dict[str, Any]
"""A row by the names of its columns."""

_ROWS_A_STATEMENT = 100
CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "date_part('epoch', clock_timestamp())",
}


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now)
def _clock(_: _Now, compiler: SQLCompiler, **__: Any) -> str:
    return CLOCKS[compiler.dialect.name]


NOW = _Now()
"""The database's clock, in seconds since 1970."""


class Orm:
    """Each method runs its statement at once. `Database` alone commits and rolls back."""

    def __init__(self, connection: Connection, flush: Callable[[], None]) -> None:
        """`flush` sends the plain statements that wait, which must run before any of these."""
        # This sends nothing. It keeps SQLAlchemy from ending the transaction, as it would one of its own.
        connection.begin()
        self._open, self._flush = connection, flush
        self._sqlite = connection.dialect.name == "sqlite"

    @property
    def _connection(self) -> Connection:
        self._flush()
        return self._open

    @cached_property
    def _session(self) -> Session:
        """Made on first use, since only `all` needs one."""
        return Session(self._open, autoflush=False)

    @overload
    def all(self, query: SelectOfScalar[T]) -> list[T]: ...
    @overload
    def all(self, query: Select[*Ts]) -> list[tuple[*Ts]]: ...
    def all(self, query: Any) -> list[Any]:
        """Return the model instances, values or tuples that the query selects."""
        self._flush()
        try:
            return list(self._session.exec(query))
        finally:
            self._session.expunge_all()  # or a later query would return these instances, unrefreshed

    @overload
    def first(self, query: SelectOfScalar[T]) -> T | None: ...
    @overload
    def first(self, query: Select[*Ts]) -> tuple[*Ts] | None: ...
    def first(self, query: Any) -> Any:
        return next(iter(self.all(query)), None)

    def exists(self, model: type[Table], **columns: Any) -> bool:
        return bool(self.first(select(select(model).filter_by(**columns).exists())))

    def rows(self, statement: Executable, values: Row | list[Row] | None = None) -> list[Row]:
        """Return what a statement selects or returns, by the names of its columns.

        `values` are its parameters. An insert with RETURNING may have a list, which is sent in batches.
        """
        result = self._connection.execute(statement, values)
        names = list(map(str, result.keys()))  # some are of a subclass, which msgspec refuses
        return [dict(zip(names, row, strict=True)) for row in result.all()]

    def values(self, statement: Executable) -> list[Any]:
        """Return the first column of what a statement selects or returns."""
        return list(self._connection.scalars(statement).all())

    def run(self, statement: Executable, values: Row | None = None) -> int:
        """Run a statement and return the number of rows changed."""
        return self._connection.execute(statement, values).rowcount

    def page(self, query: Query, size: Any, shape: Callable[[Row], T]) -> list[T]:
        """Return the query's rows, ending early where their `size` adds up to too much.

        The sizes are read first, because psycopg holds a whole result in memory before it gives any row.
        """
        count = pages.worth_reading(self.values(query.with_only_columns(size)))
        return pages.as_page(map(shape, self.rows(query.limit(count) if count else query)), count)

    def insert(self, model: type[Table]) -> sqlite.Insert:
        """Start an insert that may have an ON CONFLICT clause, for which each database has a class."""
        return _insert(model, self._sqlite)

    def add(self, row: Table) -> None:
        self.run(self.insert(type(row)), _fields(row))

    def add_many(self, model: type[Table], names: Sequence[str], rows: Sequence[Row]) -> None:
        """Insert these columns of many rows, in a few statements.

        The values go to the driver as they are, since binding each one would double the time of an import.
        """
        columns = ", ".join(column.name for column in model.columns(*names))
        values = f"({', '.join(['?' if self._sqlite else '%s'] * len(names))})"
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            batch = rows[start : start + _ROWS_A_STATEMENT]
            sql = f"INSERT INTO {model.__tablename__} ({columns}) VALUES {', '.join([values] * len(batch))}"
            self._connection.exec_driver_sql(sql, tuple([row[name] for row in batch for name in names]))

    def put(self, row: Table) -> None:
        """Insert the row, or give its fields to the one that has its key."""
        self.run(_upsert(type(row), frozenset(row.model_fields_set), self._sqlite), _fields(row))

    def lock_in_order(self, key: Any, values: list[Any]) -> None:
        """Lock the rows with these keys, in an order that cannot deadlock. SQLite has only one writer."""
        if not self._sqlite:
            self.values(
                select(key).where(self.among(key, values)).order_by(key).with_for_update(key_share=True)
            )

    def among(self, column: Any, values: list[Any]) -> ColumnElement[bool]:
        """Like `column.in_(values)`, for any number of values: they are sent as one parameter."""
        return among(column, self._sqlite, value=values)


def among(column: Any, sqlite: bool, name: str | None = None, **value: Any) -> ColumnElement[bool]:
    """Test a column against a list parameter. A statement that is built once gives its `name` only."""
    if sqlite:
        return col(column).in_(
            select(text("value")).select_from(func.json_each(bindparam(name, type_=JSON, **value)))
        )
    return col(column) == any_(bindparam(name, type_=ARRAY(column.type), **value))


def given(**values: Any) -> dict[str, Any]:
    """Return the arguments that are not None, as filters for `filter_by`."""
    return {name: value for name, value in values.items() if value is not None}


def as_value(row: object, kind: type[T]) -> T:
    """Build a value from the columns that have its fields' names. Numbers become flags, and text enums."""
    return msgspec.convert(row, kind, strict=False, from_attributes=True)


@cache  # this statement and the next take longer to build than to run
def _insert(model: type[Table], on_sqlite: bool) -> sqlite.Insert:
    if on_sqlite:
        return sqlite.insert(model)
    from sqlalchemy.dialects import postgresql  # slow to import, and SQLite does without it

    return postgresql.insert(model)  # type: ignore[return-value]


@cache
def _upsert(model: type[Table], names: frozenset[str], on_sqlite: bool) -> sqlite.Insert:
    insert, key = _insert(model, on_sqlite), inspect(model, raiseerr=True).primary_key
    changes = {name: insert.excluded[name] for name in sorted(names - {column.name for column in key})}
    return insert.on_conflict_do_update(index_elements=key, set_=changes)


def _fields(row: Table) -> dict[str, Any]:
    return {name: getattr(row, name) for name in row.model_fields_set}
