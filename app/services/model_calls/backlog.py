"""Keeps the ledger's writes that the database did not take, and makes them once it answers again."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from app.errors import StoreUnavailable
from app.store.database import Database
from app.store.tx import Tx

T = TypeVar("T")
Work = Callable[[Tx], object]

_MAX_KEPT = 10_000
_MAX_TRIES = 3
"""A write that a working database refuses this often is given up, so that it holds up no other."""


class Backlog:
    """Retries failed writes. Each must be safe to repeat, since a cut-off commit may have gone through."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept: deque[tuple[Work, int]] = deque(maxlen=_MAX_KEPT)

    async def write(self, work: Callable[[Tx], T], again: Work | None = None) -> T | None:
        """Commit `work`. If that fails or is cancelled, keep `again`, which is by default the same work."""
        try:
            return await self._database.write(work)
        except (StoreUnavailable, asyncio.CancelledError) as error:
            self.keep(again or work)
            if isinstance(error, StoreUnavailable):
                return None
            raise

    def keep(self, work: Work) -> None:
        self._kept.append((work, 0))

    async def flush(self) -> None:
        if self._kept:
            await self._database.probe()
        for _ in range(len(self._kept)):
            work, tries = self._kept.popleft()
            try:
                await self._database.write(work)
            except (StoreUnavailable, asyncio.CancelledError):
                if tries + 1 < _MAX_TRIES:
                    self._kept.append((work, tries + 1))
                raise
