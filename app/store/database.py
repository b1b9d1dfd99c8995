"""Runs each whole transaction off the event loop, and turns a database fault into a 503."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar, cast

from sqlalchemy.exc import SQLAlchemyError

from app import logs
from app.errors import StartupError, StoreUnavailable
from app.settings import Settings
from app.store import schema
from app.store.engines import open_engine
from app.store.tx import Tx
from app.store.writer import Writer

logger = logging.getLogger(__name__)
T = TypeVar("T")

_RETRY_PAUSES = (0.0, 0.05, 0.25, 0.7, 1.0)
_PATIENCE_SECONDS = sum(_RETRY_PAUSES)
# A deadlock, or a race lost on a unique or foreign key: the next attempt sees what the winner wrote.
_LOST_RACES = {"40001", "40P01", "23503", "23505"}


class Database:
    """`work` may run more than once, so it must have no effect outside its transaction."""

    def __init__(self, settings: Settings, on_error: Callable[[], None] = lambda: None) -> None:
        self.engine = open_engine(
            settings.database, connections=settings.database_connections, lease_seconds=settings.lease_seconds
        )
        self.sqlite = self.engine.dialect.name == "sqlite"
        self._faults = (self.engine.dialect.loaded_dbapi.Error, SQLAlchemyError)
        self._on_error = on_error
        self._threads = ThreadPoolExecutor(settings.database_connections, thread_name_prefix="database")
        self._reserve = ThreadPoolExecutor(1, thread_name_prefix="heartbeat")
        self._writer: Writer | None = None

    def open(self) -> None:
        """Bring the schema up to date and get ready to write."""
        try:
            schema.migrate(self.engine)
            if self.sqlite:
                self._writing = self.engine.raw_connection()
                self._writer = Writer(cast(sqlite3.Connection, self._writing.driver_connection))
        except self._faults as fault:
            raise StartupError(f"The database could not be opened: {_headline(fault)}") from None

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writing.close()
        self._threads.shutdown()
        self._reserve.shutdown()
        self.engine.dispose()

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self._guarded("read", self._in_thread(self._threads, work))

    async def write(self, work: Callable[[Tx], T], *, urgent: bool = False) -> T:
        """`urgent` work has a thread to itself, so it runs even when all the others wait for locks."""
        threads = self._reserve if urgent else self._threads
        return await self._guarded(
            "write", self._writer.submit(work) if self._writer else self._in_thread(threads, work)
        )

    async def scrub(self) -> None:
        """After an erasure, empty SQLite's write-ahead log, which still holds the erased pages."""

        def checkpoint() -> None:
            with closing(self.engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

        if self.sqlite:
            await self._guarded(
                "write", asyncio.get_running_loop().run_in_executor(self._threads, checkpoint)
            )

    async def _guarded(self, action: str, outcome: Awaitable[T]) -> T:
        try:
            return await outcome
        except self._faults as fault:
            self._on_error()
            session = logs.session_id.get() or "none"
            logger.warning("database %s failed (session %s): %s", action, session, _headline(fault))
            raise StoreUnavailable from None

    def _in_thread(self, threads: ThreadPoolExecutor, work: Callable[[Tx], T]) -> Awaitable[T]:
        # Counted from now, or in an outage each transaction would also sit out the pauses of those ahead.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        return asyncio.get_running_loop().run_in_executor(threads, self._transact, work, deadline)

    def _transact(self, work: Callable[[Tx], T], deadline: float) -> T:
        pauses = iter(_RETRY_PAUSES)
        while True:
            pooled, committing = None, False
            try:
                pooled = self.engine.raw_connection()
                connection: Any = pooled.driver_connection
                if self.sqlite:
                    connection.execute("BEGIN")
                result = work(Tx(connection, sqlite=self.sqlite))
                committing = True
                connection.commit()
                return result
            except self._faults as fault:
                disconnected = pooled is None or getattr(pooled.driver_connection, "closed", False)
                if disconnected and pooled is not None:
                    pooled.invalidate()
                    self.engine.dispose()  # after a restart, the pool's other connections are dead too
                # A commit that was cut off may have happened, so it is never repeated.
                again = not committing and (disconnected or getattr(fault, "sqlstate", None) in _LOST_RACES)
                given_up = pooled is None and time.monotonic() > deadline
                if self.sqlite or not again or given_up or (pause := next(pauses, None)) is None:
                    raise
            finally:
                if pooled is not None:
                    with suppress(*self._faults):
                        pooled.close()
            time.sleep(pause)


def _headline(fault: BaseException) -> str:
    """Later lines of a driver's message may quote the row."""
    cause = getattr(fault, "orig", fault)
    return f"{type(cause).__name__}: {str(cause).partition(chr(10))[0]}"
