"""Bounds how long a relayed request waits for the database, which it can do without."""

import asyncio
import time
from typing import Any

WAIT_SECONDS = 0.5
_PAUSE_SECONDS = 5.0


class Patience:
    """After one wait in vain, requests stop waiting for a while, so an outage slows only a few."""

    def __init__(self) -> None:
        self._paused_until = 0.0

    async def wait_for(self, work: asyncio.Future[Any]) -> bool:
        """Whether `work` is done. It goes on either way."""
        if not work.done() and time.monotonic() >= self._paused_until:
            await asyncio.wait([work], timeout=WAIT_SECONDS)
            if not work.done():
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
        return work.done()
