"""SQLite's one writer. Transactions that arrive together share a commit, and so an fsync."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from app.store.tx import Tx

MAX_GROUP = 128


@dataclass(slots=True)
class _Job:
    work: Callable[[Tx], Any]
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._tx = Tx(connection, sqlite=True)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="sqlite-writer", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[Tx], Any]) -> asyncio.Future[Any]:
        """The future is resolved only after the commit is on disk."""
        job = _Job(work, asyncio.get_running_loop().create_future())
        self._jobs.put(job)
        return job.done

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while (first := self._jobs.get()) is not None:
            group = [first]
            try:
                self._commit(group)
            except sqlite3.Error as error:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
                for job in group:
                    job.error = error
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                first.done.get_loop().call_soon_threadsafe(_deliver, group)

    def _commit(self, group: list[_Job]) -> None:
        self._connection.execute("BEGIN IMMEDIATE")
        self._attempt(group[0])
        while len(group) < MAX_GROUP and not self._jobs.empty():
            job = self._jobs.get()
            if job is None:
                self._jobs.put(None)
                break
            group.append(job)
            self._attempt(job)
        self._connection.execute("COMMIT")

    def _attempt(self, job: _Job) -> None:
        # COMMIT releases the savepoints, and ROLLBACK TO finds the newest of a name.
        self._connection.execute("SAVEPOINT job")
        try:
            job.result = job.work(self._tx)
        except Exception as error:
            if not self._connection.in_transaction:  # a full disk rolls the whole group back
                raise sqlite3.OperationalError(str(error)) from error
            job.error = error
            self._connection.execute("ROLLBACK TO job")


def _deliver(group: list[_Job]) -> None:
    for job in group:
        if job.done.cancelled():
            continue
        if job.error is None:
            job.done.set_result(job.result)
        else:
            job.done.set_exception(job.error)
