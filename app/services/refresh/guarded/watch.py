"""Chooses when this replica reads each running rollout: about once a second, and at once after failures."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from app.errors import StoreUnavailable
from app.services.core import Core
from app.services.refresh.guarded.readings import Reading
from app.services.refresh.guarded.verdict import FAILED_STARTS
from app.store import guarded
from app.store.session_queue import SessionSnapshot
from app.values.turns import Turn

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_REST = 20
"""The pause after a reading is this many times its duration, so a busy profile is read less often."""
_GROWTH = 8
"""Each of the first failures cuts the pause short. Later ones must add an eighth to those that were read."""


@dataclass
class _Pace:
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    last: Reading | None = None
    unread_failures: int = 0

    def count_failure(self, version: str) -> None:
        self.unread_failures += 1
        known = self.last.failed if self.last and self.last.rollout.version == version else 0
        if known < FAILED_STARTS or self.unread_failures * _GROWTH >= known:
            self.woken.set()


class Watch:
    """Each rollout has a task of its own, so that a slow or failing one holds up no other."""

    def __init__(self, core: Core, review: Callable[[str], Awaitable[Reading | None]]) -> None:
        self._database = core.database
        self._review = review
        self._paces: dict[str, _Pace] = {}
        self._woken = asyncio.Event()
        core.hooks.turn_ended.append(self._after_turn)
        core.background.append(self._poll)

    def _after_turn(self, claim: SessionSnapshot, turn: Turn) -> None:
        candidate = claim.head.candidate
        if candidate is None or turn.version != candidate.version or not turn.counts_as_failure:
            return
        if pace := self._paces.get(claim.session.profile):
            pace.count_failure(candidate.version)
        else:
            self._woken.set()

    async def _poll(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await _pause(self._woken, _POLL_SECONDS)
                with suppress(StoreUnavailable):
                    for profile in await self._database.read_by_key(guarded.running_profiles):
                        if profile not in self._paces:
                            self._paces[profile] = pace = _Pace()
                            tasks.create_task(self._follow(profile, pace))

    async def _follow(self, profile: str, pace: _Pace) -> None:
        """Review the profile for as long as it has a rollout. After an error, a later poll starts again."""
        took = 0.0
        try:
            while True:
                began, pace.unread_failures = monotonic(), 0
                pace.last = await self._review(profile)
                if pace.last is None:
                    return
                # The shorter of two, because one slow reading says little about the next.
                before, took = took, monotonic() - began
                await _pause(pace.woken, max(_POLL_SECONDS, _REST * min(before, took)))
        except StoreUnavailable:
            pass
        except Exception:
            logger.exception("the guarded rollout of profile %s met an error", profile)
            await asyncio.sleep(_REST * _POLL_SECONDS)
        finally:
            del self._paces[profile]


async def _pause(woken: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await woken.wait()
    woken.clear()
