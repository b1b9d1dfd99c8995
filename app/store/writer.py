"""SQLite's one writer. Transactions that arrive together share a commit, and so an fsync.

Checkpoints run here too. Before 3.51.3, SQLite can lose a commit that one connection makes just as another
starts a checkpoint (https://sqlite.org/wal.html#walresetbug).
"""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from app.store.deadlines import Attempt
from app.store.tx import Tx

MAX_GROUP = 128
_SCRUB_WAIT_MS = 25
"""Long enough for ordinary reads to end. No write runs meanwhile."""
_SCRUB_EVERY_SECONDS = 1


@dataclass(slots=True)
class _Job:
    work: Callable[[Tx], Any]
    done: asyncio.Future[Any]
    attempt: Attempt
    scrubs: bool = False
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, connection: sqlite3.Connection, tx: Tx) -> None:
        """`tx` runs its statements on `connection`."""
        self._connection = connection
        self._tx = tx
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._scrub_at: float | None = time.monotonic()  # the last process may have left one undone
        self._thread = threading.Thread(target=self._serve, name="sqlite-writer", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[Tx], Any], attempt: Attempt) -> asyncio.Future[Any]:
        """Queue `work`. The future resolves once the commit is on disk. Aborted work never starts."""
        job = _Job(work, asyncio.get_running_loop().create_future(), attempt)
        self._jobs.put(job)
        return job.done

    def scrub(self) -> asyncio.Future[None]:
        """Empty the write-ahead log. The future is resolved after the first try."""
        job = _Job(lambda tx: None, asyncio.get_running_loop().create_future(), Attempt(), scrubs=True)
        self._jobs.put(job)
        return job.done

    def scrub_soon(self) -> asyncio.Future[None]:
        """Empty the write-ahead log within a second, once for all who ask in that time."""

        def schedule(_: Tx) -> None:
            self._scrub_at = self._scrub_at or time.monotonic() + _SCRUB_EVERY_SECONDS

        return self.submit(schedule, Attempt())

    def close(self, seconds: float) -> bool:
        """Stop the thread. Return False if it still waits for the disk after `seconds`."""
        self._jobs.put(None)
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while (first := self._next()) is not None:
            group = [first]
            try:
                if not first.attempt.aborted:
                    self._commit(group)
            except sqlite3.Error as error:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
                for job in group:
                    job.error = error
            if any(job.scrubs for job in group):
                self._scrub()
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                first.done.get_loop().call_soon_threadsafe(_deliver, group)

    def _next(self) -> _Job | None:
        while self._scrub_at is not None:
            if (seconds := self._scrub_at - time.monotonic()) > 0:
                with suppress(queue.Empty):
                    return self._jobs.get(timeout=seconds)
            self._scrub()
        return self._jobs.get()

    def _scrub(self) -> None:
        """Empty the write-ahead log, and try again later if a reader or a full disk prevents that."""
        self._scrub_at = time.monotonic() + _SCRUB_EVERY_SECONDS
        with suppress(sqlite3.Error):
            [usual] = self._connection.execute("PRAGMA busy_timeout").fetchone()
            self._connection.execute(f"PRAGMA busy_timeout = {_SCRUB_WAIT_MS}").fetchall()
            try:
                [(busy, _, _)] = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                self._connection.execute(f"PRAGMA busy_timeout = {usual}").fetchall()
            if not busy:
                self._scrub_at = None

    def _commit(self, group: list[_Job]) -> None:
        self._connection.execute("BEGIN IMMEDIATE")
        self._attempt(group[0], first=True)
        while len(group) < MAX_GROUP and not self._jobs.empty():
            job = self._jobs.get()
            if job is None:
                self._jobs.put(None)
                break
            group.append(job)
            self._attempt(job)
        self._connection.execute("COMMIT")

    def _attempt(self, job: _Job, *, first: bool = False) -> None:
        """Run a job in a savepoint. The first needs none, which saves a copy of each page that it changes."""
        if job.attempt.aborted:
            return
        if not first:  # COMMIT releases the savepoints, and ROLLBACK TO finds the newest of a name
            self._connection.execute("SAVEPOINT job")
        try:
            job.result = job.work(self._tx)
        except Exception as error:
            if not self._connection.in_transaction:  # a full disk rolls the whole group back
                raise sqlite3.OperationalError(str(error)) from error
            job.error = error
            for statement in ("ROLLBACK", "BEGIN IMMEDIATE") if first else ("ROLLBACK TO job",):
                self._connection.execute(statement)


def _deliver(group: list[_Job]) -> None:
    for job in group:
        if job.done.cancelled():
            continue
        if job.error is None:
            job.done.set_result(job.result)
        else:
            job.done.set_exception(job.error)
