"""Runs durable background jobs, each on one replica at a time, and this replica's own timers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from app import logs
from app.errors import Problem, StoreUnavailable
from app.services.runtime.timers import Key, Timers, Work
from app.store import jobs
from app.store.database import Database
from app.store.jobs import Job
from app.values.base import Clock

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
MAX_AT_ONCE = 64
MAX_ATTEMPTS = 3


class Jobs:
    """The runner of jobs. A job whose replica dies runs again, and one whose handler fails does not."""

    def __init__(self, database: Database, lease_seconds: float, clock: Clock) -> None:
        self.handlers: dict[str, Callable[[Job], Awaitable[None]]] = {}
        self.timers = Timers()
        self.only_kind: str | None = None
        """Set in a command's process, which leaves all other jobs to the service."""
        self._database = database
        self._seconds = lease_seconds
        self._clock = clock
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._timed: set[asyncio.Task[None]] = set()

    async def poll(self) -> None:
        try:
            while True:
                with suppress(StoreUnavailable):
                    await self.start_due()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            for task in (tasks := self._tasks()):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def start_due(self) -> None:
        now = self._clock()
        while len(self._timed) < MAX_AT_ONCE and (due := self.timers.take_due(now)):
            self._timed.add(task := asyncio.create_task(_run_timer(*due)))
            task.add_done_callback(self._timed.discard)
        # A kind without a handler is a later release's, and is left to its replicas.
        kinds = [self.only_kind] if self.only_kind else list(self.handlers)
        for key in await self._database.read_by_key(lambda tx: jobs.due(tx, now, MAX_AT_ONCE, kinds)):
            if key not in self._running and len(self._running) < MAX_AT_ONCE:
                self._running[key] = asyncio.create_task(self._claim_and_run(*key))

    async def settle(self) -> None:
        """Return when no job is due or running here."""
        while True:
            was_busy = bool(self._tasks())
            await self.start_due()
            if tasks := self._tasks():
                await asyncio.wait(tasks)
            elif not was_busy:
                return

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [*self._running.values(), *self._timed]

    async def _claim_and_run(self, session_id: str, kind: str) -> None:
        logs.session_id.set(session_id)
        logs.turn_id.set(None)
        now = self._clock()
        try:
            job = await self._database.write(lambda tx: jobs.claim(tx, session_id, kind, now, self._seconds))
            if job is not None:
                await self._run(job)
        except StoreUnavailable:
            pass  # the claim runs out, and the job is tried again
        finally:
            del self._running[session_id, kind]

    async def _run(self, job: Job) -> None:
        work = asyncio.create_task(self._handle(job))
        try:
            while not (await asyncio.wait([work], timeout=self._seconds / 4))[0]:
                if not await self._database.write(lambda tx: jobs.renew(tx, job, self._seconds)):
                    return
            work.result()
        except asyncio.CancelledError:
            work.cancel()
            with suppress(StoreUnavailable):
                await self._database.write(lambda tx: jobs.release(tx, job))
            raise
        finally:
            work.cancel()
        await self._database.write(lambda tx: jobs.finish(tx, job))

    async def _handle(self, job: Job) -> None:
        if job.attempts > MAX_ATTEMPTS:
            logger.warning("gave up the %s job of session %s", job.kind, job.session_id)
            return
        await _logging_failure((job.session_id, job.kind), partial(self.handlers[job.kind], job))


async def _run_timer(key: Key, work: Work) -> None:
    logs.session_id.set(key[0])
    logs.turn_id.set(None)
    with suppress(StoreUnavailable):
        await _logging_failure(key, work)


async def _logging_failure(key: Key, work: Work) -> None:
    session_id, kind = key
    try:
        await work()
    except StoreUnavailable:
        raise
    except Problem as problem:
        logger.warning("the %s job of session %s failed (%s)", kind, session_id, problem.code)
    except Exception:
        logger.exception("the %s job of session %s failed", kind, session_id)
