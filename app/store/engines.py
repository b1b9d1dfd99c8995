"""Connections to SQLite and PostgreSQL, each set up for durability."""

import sqlite3
import time
from typing import Any

from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.pool import ConnectionPoolEntry

from app.errors import StartupError

_PRAGMAS = ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON", "temp_store = MEMORY")
_BUSY_SECONDS = 5
_UNLESS_GIVEN: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 15_000}
_SETTING = "WARMPREFIX_DATABASE_URL"


def open_engine(address: str, *, connections: int, lease_seconds: float, timeout: float = 0) -> Engine:
    """Create the engine for a URL. `timeout` limits each statement on PostgreSQL, unless it is 0."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise StartupError(
            f"{_SETTING} is not a URL. Use sqlite:///FILE or postgresql://HOST/NAME."
        ) from None

    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise StartupError(f"{_SETTING} must name a file: sqlite:///FILE.")
        engine = create_engine(
            url.set(drivername="sqlite"),
            pool_size=connections + 1,
            connect_args={"isolation_level": None, "check_same_thread": False, "timeout": _BUSY_SECONDS},
        )
        event.listen(engine, "connect", _prepare_sqlite)
        return engine

    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise StartupError(f"{_SETTING} names {url.get_backend_name()!r}. Use sqlite or postgresql.")
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_size=connections + 1,
        pool_use_lifo=True,  # the last one used is the likeliest to have a statement planned
        connect_args={name: value for name, value in _UNLESS_GIVEN.items() if name not in url.query}
        | {"client_encoding": "utf8"},
    )

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, entry: ConnectionPoolEntry) -> None:
        from app.store import postgresql  # psycopg is slow to import, and SQLite does without it

        entry.info.update(postgresql.set_up(connection, lease_seconds=lease_seconds, timeout=timeout))

    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    _use_write_ahead_log(connection)
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}").fetchall()


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Turn on WAL mode, retrying while it is locked: SQLite's busy timeout does not cover this lock."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
