"""Runs durable background jobs, each on one replica at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from app import logs
from app.errors import Problem, StoreUnavailable
from app.store import jobs
from app.store.database import Database
from app.store.jobs import Job
from app.values.base import Clock

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
MAX_AT_ONCE = 64
MAX_ATTEMPTS = 3


class Jobs:
    """A job whose replica dies runs again. One whose handler fails does not."""

    def __init__(self, database: Database, lease_seconds: float, clock: Clock) -> None:
        self.handlers: dict[str, Callable[[Job], Awaitable[None]]] = {}
        self._database = database
        self._seconds = lease_seconds
        self._clock = clock
        self._running: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def poll(self) -> None:
        try:
            while True:
                with suppress(StoreUnavailable):
                    await self.start_due()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            for task in self._running.values():
                task.cancel()
            await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def start_due(self) -> None:
        now = self._clock()
        for key in await self._database.read(lambda tx: jobs.due(tx, now, MAX_AT_ONCE)):
            if key not in self._running and len(self._running) < MAX_AT_ONCE:
                self._running[key] = asyncio.create_task(self._claim_and_run(*key))

    async def settle(self) -> None:
        """Return when no job is due or running here."""
        while True:
            was_busy = bool(self._running)
            await self.start_due()
            if self._running:
                await asyncio.wait(self._running.values())
            elif not was_busy:
                return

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
                await self._database.write(lambda tx: jobs.let_go(tx, job))
            raise
        finally:
            work.cancel()
        await self._database.write(lambda tx: jobs.finish(tx, job))

    async def _handle(self, job: Job) -> None:
        if job.attempts > MAX_ATTEMPTS:
            logger.warning("gave up the %s job of session %s", job.kind, job.session_id)
            return
        try:
            await self.handlers[job.kind](job)
        except StoreUnavailable:
            raise
        except Problem as problem:
            logger.warning("the %s job of session %s failed (%s)", job.kind, job.session_id, problem.code)
        except Exception:
            logger.exception("the %s job of session %s failed", job.kind, job.session_id)
