"""How one version's prompt differs from another's. Each pair is compared once, off the event loop."""

import asyncio
from collections.abc import Callable

from app.services import prompt
from app.services.runtime.lru import Lru
from app.values.diff import unified_diff
from app.values.profile import Version

_KEPT_CHARACTERS = 32 * 1024 * 1024
_OVERHEAD = 1024


class PromptDiffs:
    def __init__(self) -> None:
        self._results: Lru[tuple[str, str, str], asyncio.Future[str]] = Lru(_KEPT_CHARACTERS)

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
            result = asyncio.get_running_loop().run_in_executor(None, compare)
            self._results.put(key, result, _OVERHEAD)
        text = await asyncio.shield(result)  # others may be waiting for it too
        self._results.put(key, result, _OVERHEAD + len(text))
        return text
