"""Erases a user on request, sessions past the retention period, and what limits no longer need."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from app.errors import Invalid, NotFound, StoreUnavailable
from app.services.core import Core
from app.services.learning.memory import Memories
from app.services.runtime.rates import MINUTE
from app.settings import named_keys
from app.store import admissions, api_keys, erasure, relay, spending, tokens
from app.store.tx import Tx
from app.values.sessions import Caller

logger = logging.getLogger(__name__)

_BATCH = 200
MAX_PAUSE = 3600


class Eraser:
    def __init__(self, core: Core, memories: Memories) -> None:
        self._core = core
        self._memories = memories
        core.background.append(self._sweep_counts)
        if (retention := core.settings.retention) is not None:
            core.background.append(partial(self._retain, retention))

    async def erase_user(self, caller: Caller, user: str) -> None:
        """Erase a user's tokens, sessions and then memory, so that nothing is left to write that again.

        An admin must name the tenant, since one name may be two people in two tenants.
        """
        core, tenant = self._core, caller.own_tenant
        if caller.tenant is None and await self._has_tenants():
            raise Invalid("tenant_required", "tenant: say whose user this is, with ?tenant=NAME.")
        await core.database.write(lambda tx: tokens.revoke_for_user(tx, tenant, user))
        # Memory is erased before the sessions too, while plugins can still be told what goes.
        await self._memories.erase_user(tenant, user)
        await core.database.write(lambda tx: relay.note_erasure(tx, tenant, user))
        while found := await core.database.read(lambda tx: erasure.sessions_of(tx, tenant, user, _BATCH)):
            for session_id in found:
                with suppress(NotFound):
                    await core.sessions.delete(Caller(tenant), session_id, scrub=False)
        await core.database.write(lambda tx: erasure.erase_learning(tx, tenant, user))
        await core.database.scrub()

    async def erase_idle(self, retention: float) -> int:
        """Erase sessions that were idle for `retention`, and count them. Replicas may run this at once."""
        core, erased, after = self._core, 0, ""
        since = core.clock() - retention
        erase = partial(erasure.erase_if, unused=lambda session: session.updated_at < since)
        while idle := await core.database.read(
            partial(erasure.idle_sessions, since=since, after=after, limit=_BATCH)
        ):
            after = idle[-1]
            for session_id in idle:
                if session := await core.database.write(partial(erase, session_id=session_id)):
                    await core.sessions.ended(session)
                    erased += 1
        if erased:
            await core.database.scrub()
            logger.info("erased %d session(s) past their retention", erased)
        return erased

    async def erase_old_counts(self) -> None:
        """Erase what was counted of each person in a minute or a day that is over."""
        ended = self._core.clock() - MINUTE  # another replica's clock may be behind

        def erase(tx: Tx) -> None:
            admissions.drop_older(tx, ended - MINUTE)
            spending.drop_ended(tx, ended)

        await self._core.database.write(erase)

    async def _has_tenants(self) -> bool:
        """Whether the environment lists a tenant's key, or an admin has ever made one."""
        if named_keys(self._core.settings.api_keys):
            return True
        return await self._core.database.read(api_keys.any_made)

    async def _sweep_counts(self) -> None:
        while True:
            await asyncio.sleep(MINUTE)
            with suppress(StoreUnavailable):
                await self.erase_old_counts()

    async def _retain(self, retention: float) -> None:
        while True:
            with suppress(StoreUnavailable):
                await self.erase_idle(retention)
            await asyncio.sleep(min(max(retention / 10, 1), MAX_PAUSE))
