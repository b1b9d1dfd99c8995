"""Bounds how long a relayed request waits for the database, which it can do without."""

import asyncio
import time
from typing import Any

WAIT_SECONDS = 0.5
_PAUSE_SECONDS = 5.0


class BoundedWait:
    """Waits briefly for work. After a timeout it skips the wait for a while, so an outage slows little."""

    def __init__(self) -> None:
        self._paused_until = 0.0

    async def wait_for(self, work: asyncio.Future[Any]) -> bool:
        """Wait up to `WAIT_SECONDS`, and return whether `work` is done. It is never cancelled."""
        if not work.done() and time.monotonic() >= self._paused_until:
            await asyncio.wait([work], timeout=WAIT_SECONDS)
            if not work.done():
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
        return work.done()
