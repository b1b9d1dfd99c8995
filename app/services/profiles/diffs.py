"""How one version's prompt differs from another's. Each pair is compared once, off the event loop."""

import asyncio
from collections.abc import Callable

from cachetools import LRUCache

from app.services import prompt
from app.values.diff import unified_diff
from app.values.profile import Version

_KEPT_CHARACTERS = 32 * 1024 * 1024
_OVERHEAD = 1024


class PromptDiffs:
    def __init__(self) -> None:
        self._results: LRUCache[tuple[str, str, str], asyncio.Future[str]] = LRUCache(_KEPT_CHARACTERS, _size)

    async def unified(self, old: Version, new: Version) -> str:
        """For an operator."""
        return await self._once(
            ("unified", old.id, new.id), lambda: unified_diff(old.static, new.static, old.id, new.id)
        )

    async def note(self, old: Version, new: Version) -> str:
        """For the model."""
        return await self._once(("note", old.id, new.id), lambda: prompt.change_note(old.static, new.static))

    async def _once(self, key: tuple[str, str, str], compare: Callable[[], str]) -> str:
        if (result := self._results.get(key)) is None:
            result = self._results[key] = asyncio.get_running_loop().run_in_executor(None, compare)
        text = await asyncio.shield(result)  # others may be waiting for it too
        self._results[key] = result  # weighed again, with its text
        return text


def _size(result: asyncio.Future[str]) -> int:
    return min(_OVERHEAD + (len(result.result()) if result.done() else 0), _KEPT_CHARACTERS)
