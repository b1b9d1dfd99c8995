"""Measures where a turn's time goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Literal

from app.values.turns import TurnTiming

Outside = Literal["provider", "tools"]


class Stopwatch:
    def __init__(self) -> None:
        self._started = perf_counter()
        self._queued = 0.0
        self._first_token: float | None = None
        self._waited = {"provider": 0.0, "tools": 0.0}

    def end_queue_wait(self) -> None:
        self._queued = perf_counter() - self._started

    def see_token(self) -> None:
        if self._first_token is None:
            self._first_token = perf_counter() - self._started

    @contextmanager
    def waiting(self, outside: Outside) -> Iterator[None]:
        since = perf_counter()
        try:
            yield
        finally:
            self._waited[outside] += perf_counter() - since

    @property
    def overhead(self) -> float:
        """The seconds that were spent in the service itself."""
        return perf_counter() - self._started - self._queued - sum(self._waited.values())

    def read(self) -> TurnTiming:
        return TurnTiming(
            queued_ms=int(self._queued * 1000),
            first_token_ms=None if self._first_token is None else int(self._first_token * 1000),
            provider_ms=int(self._waited["provider"] * 1000),
            tools_ms=int(self._waited["tools"] * 1000),
            total_ms=int((perf_counter() - self._started) * 1000),
        )
