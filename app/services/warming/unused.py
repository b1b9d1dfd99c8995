"""Erases the sessions that a warming started and nobody wrote in."""

from collections.abc import Callable

from app.services.core import Core
from app.store import erasure, unused
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.sessions import Session


class UnusedSessions:
    def __init__(self, core: Core) -> None:
        self._core = core
        core.jobs.handlers[unused.JOB] = self._expire

    async def erase_if_untried(self, session: Session) -> None:
        """Erase the session of a refused warming, unless it records a try that the next must wait after."""

        def is_untried(now: Session) -> bool:
            return not now.state.length and now.state.warming is None

        if is_untried(session):
            await self._erase(session.id, is_untried)

    async def _expire(self, job: Job) -> None:
        """Erase a session that no turn has come to. One that is being warmed right now gets another day."""

        def put_off(tx: Tx) -> None:
            if unused.is_unused(tx, job.session_id):
                unused.mark(tx, job.session_id, self._core.clock())

        await self._erase(job.session_id, lambda _: True)
        await self._core.database.write(put_off)

    async def _erase(self, session_id: str, also: Callable[[Session], bool]) -> None:
        def erase(tx: Tx) -> Session | None:
            return erasure.erase_if(tx, session_id, lambda now: also(now) and unused.is_unused(tx, now.id))

        if erased := await self._core.database.write(erase):
            await self._core.sessions.ended(erased)
