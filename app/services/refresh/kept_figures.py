"""Keeps an epoch's figures for a while if they are slow to read, since pages and commands keep asking."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from cachetools import TLRUCache

from app.services.core import Core
from app.store import calls, epochs
from app.store.tx import Tx
from app.values.epochs import Epoch

T = TypeVar("T")

MANY_CALLS = 10_000
"""Figures that rest on fewer calls than this are read afresh each time."""
_CALLS_A_SECOND = 1000
"""Others are kept a second for each of so many calls, which is far longer than it takes to read them."""
_LONGEST = 300


class KeptFigures:
    def __init__(self, core: Core) -> None:
        self._database = core.database
        self._kept: TLRUCache[tuple[str, int, int], tuple[Any, float]] = TLRUCache(
            256, lambda _, kept, now: now + kept[1], core.clock
        )

    async def is_slow(self, epoch: Epoch) -> bool:
        return await self._calls_since(epoch, MANY_CALLS) >= MANY_CALLS

    async def get(self, name: str, epoch: Epoch, read: Callable[[], Awaitable[T]]) -> T:
        """Return what `read` gives, or what it lately gave under this name. A new epoch ends the keeping."""

        def newest(tx: Tx) -> int:
            return epochs.page(tx, epoch.profile, None, 1)[0].number

        key = name, epoch.number, await self._database.read(newest)
        if (kept := self._kept.get(key)) is None:
            count = await self._calls_since(epoch, _LONGEST * _CALLS_A_SECOND)
            kept = await read(), count / _CALLS_A_SECOND
            if count >= MANY_CALLS:
                self._kept[key] = kept
        figures: T = kept[0]
        return figures

    async def _calls_since(self, epoch: Epoch, most: int) -> int:
        return await self._database.read(lambda tx: calls.count_since(tx, epoch.created_at, most))
