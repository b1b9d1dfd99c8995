"""Connections to SQLite and PostgreSQL, each set up for durability."""

import sqlite3
from typing import Any

from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from app.errors import StartupError

_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON")
_SETTING = "WARMPREFIX_DATABASE_URL"


def open_engine(address: str, *, connections: int, lease_seconds: float) -> Engine:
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
            connect_args={"isolation_level": None, "check_same_thread": False, "timeout": 5},
        )
        event.listen(engine, "connect", _prepare_sqlite)
        return engine

    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise StartupError(f"{_SETTING} names {url.get_backend_name()!r}. Use sqlite or postgresql.")
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_size=connections,
        connect_args={"connect_timeout": 5, "tcp_user_timeout": 15_000, "client_encoding": "utf8"},
    )

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        # A replica that freezes inside a transaction must lose its row locks along with its leases.
        connection.execute(f"SET idle_in_transaction_session_timeout = {int(max(lease_seconds, 1) * 1000)}")
        connection.commit()

    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}").fetchall()
