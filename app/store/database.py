"""Runs each whole transaction off the event loop, and turns the database's fault or silence into a 503."""

import asyncio
import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any, TypeVar, cast

from sqlalchemy import PoolProxiedConnection, event, false, update
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import SQLAlchemyError

from app import logs
from app.errors import StartupError, StoreUnavailable
from app.settings import Settings
from app.store import schema
from app.store.deadlines import Attempt, Overdue
from app.store.engines import open_engine
from app.store.tables import CounterRow
from app.store.tx import Tx, WrongAssumption
from app.store.writer import Writer

logger = logging.getLogger(__name__)
T = TypeVar("T")

_PROBE_SECONDS = 2
_RETRY_PAUSES = (0.0, 0.05, 0.25, 0.7, 1.0)
_RETRY_SECONDS = sum(_RETRY_PAUSES)
# A deadlock, or a race lost on a unique or foreign key: the next attempt sees what the winner wrote.
# Or a prepared statement that is gone, which the next attempt prepares again.
_PASSING_FAULTS = {"40001", "40P01", "23503", "23505", "26000"}


class Database:
    """Runs transactions. Their `work` may run more than once, so it must have no other effect."""

    def __init__(
        self,
        settings: Settings,
        on_error: Callable[[], None] = lambda: None,
        paced: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> None:
        """`paced` is entered around each write to SQLite, and may delay a long write."""
        self._paced = paced
        self.engine = open_engine(
            settings.database,
            connections=settings.database_connections,
            lease_seconds=settings.lease_seconds,
            timeout=settings.database_timeout,
        )
        self._timeout = settings.database_timeout
        self.sqlite = self.engine.dialect.name == "sqlite"
        self._faults = (self.engine.dialect.loaded_dbapi.Error, SQLAlchemyError, Overdue)
        self._on_error = on_error
        self._threads = ThreadPoolExecutor(settings.database_connections, thread_name_prefix="database")
        self._reserve = ThreadPoolExecutor(1, thread_name_prefix="heartbeat")
        self._writer: Writer | None = None
        self._loop_reader: PoolProxiedConnection | None = None
        self._running: dict[int, Attempt] = {}
        """Each running transaction, by the id of its thread."""
        self._closed = False
        # First of all listeners, because a server may also go silent while a new connection is being set up.
        event.listen(self.engine, "connect", self._watch, insert=True)
        event.listen(self.engine, "handle_error", _keep_driver_error)

    def open(self) -> str:
        """Bring the schema up to date and get ready to write. Return the database's schema."""
        try:
            revision = schema.migrate(self.engine)
            if self.sqlite:
                self._writing = self.engine.raw_connection()
                writing = cast(sqlite3.Connection, self._writing.driver_connection)
                self._writer = Writer(writing, Tx(self.engine, self._writing))
                self._loop_reader = self.engine.raw_connection()
                self._loop_reader.detach()  # no other reader may get a connection that waits for no lock
                self._loop_reader.execute("PRAGMA busy_timeout = 0").fetchall()
        except self._faults as fault:
            raise StartupError(f"The database could not be opened: {_headline(fault)}") from None
        return revision

    def close(self) -> None:
        """Close every connection, without waiting for a database that does not answer."""
        self._closed = True
        if self._loop_reader is not None:
            self._loop_reader.close()
        for attempt in list(self._running.values()):
            attempt.abort()
        if self._writer is not None and self._writer.close(self._timeout):
            self._writing.close()
        self._threads.shutdown(cancel_futures=True)
        self._reserve.shutdown(cancel_futures=True)
        self.engine.dispose()

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self._run("read", work, self._threads, self._timeout)

    def read_now(self, work: Callable[[Tx], T]) -> T:
        """Read on the calling thread, at start-up, while there is no event loop to hold up."""
        try:
            return self._transact(work, Attempt(), 0, reads=True)
        except self._faults as fault:
            raise StartupError(f"The database could not be read: {_headline(fault)}") from None

    async def read_by_key(self, work: Callable[[Tx], T]) -> T:
        """Read a few rows by an index. SQLite does that on the event loop, for less than a thread costs."""
        if self._loop_reader is not None:
            with suppress(sqlite3.Error):  # it waits for no lock
                return work(Tx(self.engine, self._loop_reader))
        return await self.read(work)

    async def write(self, work: Callable[[Tx], T], *, urgent: bool = False) -> T:
        """Run `work` and commit. `urgent` work has its own thread, in case all others wait for locks."""
        if urgent or not self.sqlite:
            return await self._run("write", work, self._reserve if urgent else self._threads, self._timeout)
        async with self._paced():
            return await self._run("write", work, self._threads, self._timeout)

    async def probe(self) -> None:
        """Raise unless a write gets through soon. The write queues like a turn's, and changes nothing."""
        nothing = update(CounterRow).values(value=CounterRow.value).where(false())
        seconds = min(self._timeout, _PROBE_SECONDS)
        await self._run("write", lambda tx: tx.orm.run(nothing), self._threads, seconds)

    async def scrub(self, *, at_once: bool = True) -> None:
        """After an erasure, empty SQLite's write-ahead log, which still holds the erased pages.

        If a reader still needs those pages, this returns at once and the log is emptied when the reader ends.
        No write runs while it is emptied, so a caller who is not trusted must not get that `at_once`.
        """
        if self._writer is not None:
            asked = self._writer.scrub() if at_once else self._writer.scrub_soon()
            await self._in_time("write", asked, Attempt(), self._timeout)

    async def _run(
        self, action: str, work: Callable[[Tx], T], threads: ThreadPoolExecutor, seconds: float
    ) -> T:
        attempt = Attempt()
        if action == "write" and self._writer is not None:
            outcome: asyncio.Future[T] = self._writer.submit(work, attempt)
        else:
            # Counted from now, or in an outage each transaction would also sit out the pauses of those ahead.
            retry_until = time.monotonic() + _RETRY_SECONDS
            loop = asyncio.get_running_loop()
            outcome = loop.run_in_executor(
                threads, self._transact, work, attempt, retry_until, action == "read"
            )
        return await self._in_time(action, outcome, attempt, seconds)

    async def _in_time(self, action: str, outcome: asyncio.Future[T], attempt: Attempt, seconds: float) -> T:
        def give_up() -> None:
            attempt.abort()
            outcome.cancel()

        timer = outcome.get_loop().call_later(seconds, give_up)
        try:
            return await outcome
        except asyncio.CancelledError:
            if not attempt.aborted or ((task := asyncio.current_task()) and task.cancelling()):
                raise
            cause = f"no answer in {seconds:g} s"
        except self._faults as fault:
            cause = _headline(fault)
        finally:
            # The work of a cancelled caller goes on, and still needs its deadline.
            if not outcome.cancelled():
                timer.cancel()
        self._on_error()
        logger.warning("database %s failed (session %s): %s", action, logs.session_id.get() or "none", cause)
        raise StoreUnavailable

    def _watch(self, connection: Any, _: object) -> None:
        if attempt := self._running.get(threading.get_ident()):
            attempt.watch(connection)

    def _transact(self, work: Callable[[Tx], T], attempt: Attempt, retry_until: float, reads: bool) -> T:
        pauses, trusting = iter(_RETRY_PAUSES), True
        while not attempt.aborted and not self._closed:
            pooled, tx, committing, pause = None, None, False, 0.0
            self._running[threading.get_ident()] = attempt
            try:
                pooled = self.engine.raw_connection()
                attempt.watch(pooled.driver_connection)
                tx = self._new_tx(pooled, trusting)
                tx.begin(reads=reads)
                result = work(tx)
                tx.prepare_commit()
                committing = True
                tx.commit()
                return result
            except WrongAssumption:
                trusting = False
            except self._faults as fault:
                disconnected = pooled is None or getattr(pooled.driver_connection, "closed", False)
                # A commit that was cut off may have happened, so it is never repeated.
                again = getattr(fault, "sqlstate", None) in _PASSING_FAULTS or (
                    disconnected and not committing
                )
                given_up = pooled is None and time.monotonic() > retry_until
                if self.sqlite or not again or given_up or (pause := next(pauses, -1)) < 0:
                    raise
            finally:
                self._give_back(pooled, tx, attempt)
            time.sleep(pause)
        raise Overdue

    def _new_tx(self, pooled: PoolProxiedConnection, trusting: bool) -> Tx:
        if self.sqlite:
            return Tx(self.engine, pooled)
        from app.store.postgresql import PostgresTx  # psycopg is slow to import, and SQLite does without it

        return PostgresTx(self.engine, pooled, trusting=trusting)

    def _give_back(self, pooled: Any, tx: Tx | None, attempt: Attempt) -> None:
        if tx is not None:
            with suppress(*self._faults):
                tx.rollback()  # while the connection is watched, for this waits on the server too
        attempt.unwatch()
        del self._running[threading.get_ident()]
        if pooled is None:
            return
        if not self.sqlite and (attempt.aborted or pooled.driver_connection.closed):
            pooled.invalidate()
            self.engine.dispose()  # after a restart or a lost route, the others are dead too
        with suppress(*self._faults):
            pooled.close()


def _keep_driver_error(context: ExceptionContext) -> BaseException:
    """Make a statement of `tx.orm` fail as plain SQL does: with the driver's error, still connected."""
    context.is_disconnect = False
    return context.original_exception


def _headline(fault: BaseException) -> str:
    """Return the error's type and first line. Later lines of a driver's message may quote the row."""
    return f"{type(fault).__name__}: {str(fault).partition(chr(10))[0]}"
