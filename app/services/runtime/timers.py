"""Work that only this replica can do, because it needs what is in its memory. A restart forgets it."""

import heapq
from collections.abc import Awaitable, Callable

Key = tuple[str, str]
"""A session's id, and the kind of work."""
Work = Callable[[], Awaitable[None]]


class Timers:
    def __init__(self) -> None:
        self._set: dict[Key, tuple[float, Work]] = {}
        self._queue: list[tuple[float, Key]] = []

    def set(self, key: Key, due_at: float, work: Work) -> None:
        """Set or replace the timer with this key. Postponing one, as each request does, takes no memory."""
        if key not in self._set or due_at < self._set[key][0]:
            heapq.heappush(self._queue, (due_at, key))
        self._set[key] = due_at, work

    def take_due(self, now: float) -> tuple[Key, Work] | None:
        while self._queue and self._queue[0][0] <= now:
            _, key = heapq.heappop(self._queue)
            if key not in self._set:
                continue
            if (due_at := self._set[key][0]) <= now:
                return key, self._set.pop(key)[1]
            heapq.heappush(self._queue, (due_at, key))
        return None
