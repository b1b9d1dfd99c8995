"""How far rollouts have come: for one epoch, for a list of them, and as metrics."""

from contextlib import suppress

import msgspec

from app.errors import NotFound, StoreUnavailable
from app.services.core import Core
from app.services.profiles.epochs import BUCKETS, cohort_size
from app.services.refresh import changes
from app.store import epochs, profiles, rollouts
from app.store.rollouts import Scope
from app.values.epochs import Epoch, Mode
from app.values.rollouts import Cost, Rollout

_GRACE = 600
"""A turn that was running when an epoch fell due may finish without it."""
_PATIENCE = 86_400
_ACTIVE = 3600
_RECOUNT_AFTER = 60


class Progress:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._counted_at: float | None = None
        self._overdue = core.metrics.gauge(
            "rollout_overdue_sessions",
            "Sessions that go on taking turns without a refresh that is due.",
            "profile",
        )

    async def of(self, number: int) -> Rollout:
        read = self._core.database.read
        if not 0 < number < 2**63 or (epoch := await read(lambda tx: epochs.find(tx, number))) is None:
            raise NotFound("epoch", number)
        return (await self._rollout(epoch)).replace(
            actual=await read(lambda tx: rollouts.actual_cost(tx, epoch))
        )

    async def page(self, profile: str | None, before: int | None, limit: int) -> list[Rollout]:
        """Newest first."""
        found = await self._core.database.read(lambda tx: epochs.page(tx, profile, before, limit))
        return [await self._rollout(epoch) for epoch in found]

    async def observe(self) -> None:
        """While the database is down the gauges keep their values, so that a scrape still succeeds."""
        database, now = self._core.database, self._core.clock()
        with suppress(StoreUnavailable):
            self._core.metrics.epoch.set(await database.read(epochs.current))
            if self._counted_at is not None and now - self._counted_at < _RECOUNT_AFTER:
                return
            self._counted_at = now
            overdue = await database.read(
                lambda tx: rollouts.overdue(
                    tx, active_since=now - _ACTIVE, grace=_GRACE, patience=_PATIENCE, buckets=BUCKETS
                )
            )
            for profile in await database.read(profiles.heads):
                self._overdue.labels(profile).set(overdue.get(profile, 0))

    async def _rollout(self, epoch: Epoch) -> Rollout:
        have = pending = 0
        if epoch.mode is not Mode.NEW_SESSIONS:
            scope = Scope(epoch.profile, epoch.session_id, cohort_size(epoch.percent))
            have, pending = await self._core.database.read(
                lambda tx: rollouts.applied_and_pending(tx, scope, epoch)
            )
        version = self._core.profiles.version
        old = await version(epoch.profile, epoch.previous_version) if epoch.previous_version else None
        return Rollout(
            epoch=epoch.number,
            profile=epoch.profile,
            session_id=epoch.session_id,
            version=epoch.version,
            previous_version=epoch.previous_version,
            mode=epoch.mode,
            percent=epoch.percent,
            due_at=epoch.due_at,
            requested_by=epoch.requested_by,
            created_at=epoch.created_at,
            sessions=epoch.sessions,
            # A session that was made before the epoch and got its first prompt after it has applied nothing.
            applied=min(have, max(epoch.sessions - pending, 0)),
            pending=pending,
            change=await changes.between(
                self._core.profiles.diffs, old, await version(epoch.profile, epoch.version)
            ),
            estimate=msgspec.convert(epoch.estimate, Cost) if epoch.estimate else None,
        )
