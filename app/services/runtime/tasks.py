"""Runs work that outlives the request that asked for it, up to a limit, until the replica shuts down."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from app.errors import Problem, ShuttingDown
from app.services.runtime.in_flight import keep_body_for

logger = logging.getLogger(__name__)
T = TypeVar("T")


def logged(work: str, error: Exception) -> Problem:
    """Log the error that ended this kind of `work`, and return it as a client may see it."""
    if isinstance(error, Problem):
        logger.warning("%s failed (%s)", work, error.code)
        return error
    logger.error("%s failed on a fault in the service", work, exc_info=error)
    return Problem(500, "internal_error", "The service failed. Its log has the cause.")


class Tasks:
    def __init__(self, plural: str, most: int) -> None:
        """`plural` names the work in the error for a replica that runs its `most` already."""
        self._plural, self._most = plural, most
        self._running: set[asyncio.Task[Any]] = set()
        self.draining = False

    def start(self, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        if self.draining:
            raise ShuttingDown
        if len(self._running) >= self._most:
            detail = f"This replica is running its limit of {self._most} {self._plural}."
            raise Problem(503, "overloaded", detail, retry_after=1)
        task = asyncio.create_task(work())
        self._running.add(task)
        keep_body_for(task)
        task.add_done_callback(self._running.discard)
        return task

    async def drain(self, seconds: float, stop: Callable[[], None]) -> None:
        """Take no more work, give the rest so many seconds, and then call `stop` until it has ended."""
        self.draining = True
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)
        while self._running:
            stop()
            await asyncio.wait(self._running, timeout=0.1)
