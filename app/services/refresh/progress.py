"""Reports how far rollouts have come: for one epoch, for a list of them, and as metrics."""

import msgspec

from app.errors import NotFound
from app.services.core import Core
from app.services.profiles.epochs import cohort_size
from app.services.refresh import changes
from app.services.refresh.estimate import total
from app.store import comparison, epochs, profiles, rollouts, uptakes
from app.store.rollouts import Scope
from app.store.tx import Tx
from app.values.epochs import Epoch, Mode
from app.values.rollouts import RolloutDetailOut, RolloutOut, VersionFigures

_GRACE = 600
"""A turn that was running when an epoch fell due may finish without it."""
_DEFAULT_DEADLINE = 86_400
"""After how many seconds an epoch without a deadline counts as due."""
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

    async def of(self, number: int) -> RolloutDetailOut:
        read = self._core.database.read
        if not 0 < number < 2**63 or (epoch := await read(lambda tx: epochs.find(tx, number))) is None:
            raise NotFound("epoch", number)
        rollout = await self.rollout(epoch)  # first, so that the cost covers every session that it counts
        rebuilds, notes, figures = await read(
            lambda tx: (
                rollouts.actual_cost(tx, epoch),
                uptakes.cost_of_notes(tx, number),
                comparison.by_version(tx, epoch),
            )
        )
        versions = dict.fromkeys(filter(None, (epoch.version, epoch.previous_version, *sorted(figures))))
        compared = [figures.get(version) or VersionFigures(version) for version in versions]
        details = {"actual": total([rebuilds, notes]), "comparison": compared, "rollout": None}
        return RolloutDetailOut.model_validate(dict(rollout) | details)

    async def page(self, profile: str | None, before: int | None, limit: int) -> list[RolloutOut]:
        """Return a page of rollouts, newest first."""
        found = await self._core.database.read(lambda tx: epochs.page(tx, profile, before, limit))
        return [await self.rollout(epoch) for epoch in found]

    async def observe(self) -> None:
        """Update the gauge of overdue sessions, at most once a minute."""
        database, now = self._core.database, self._core.clock()
        if self._counted_at is not None and now - self._counted_at < _RECOUNT_AFTER:
            return
        self._counted_at = now
        overdue = await database.read(
            lambda tx: rollouts.overdue(
                tx, active_since=now - _ACTIVE, grace=_GRACE, default_deadline=_DEFAULT_DEADLINE
            )
        )
        for profile in await database.read(profiles.heads):
            self._overdue.labels(profile).set(overdue.get(profile, 0))

    async def rollout(self, epoch: Epoch) -> RolloutOut:
        """Return an epoch's progress, without the figures that come from the ledger."""

        def count(tx: Tx) -> tuple[int, int, Epoch | None]:
            scope = Scope(epoch.profile, epoch.session_id, cohort_size(epoch.percent))
            # In this order, a session that moves on between the two is not missed.
            waiting = 0 if epoch.mode is Mode.NEW_SESSIONS else rollouts.waiting(tx, scope, epoch)
            applied, under_way = uptakes.count(tx, epoch.number)
            return applied, waiting + under_way, epochs.superseding(tx, epoch)

        applied, pending, later = await self._core.database.read(count)
        version = self._core.profiles.version
        old = await version(epoch.profile, epoch.previous_version) if epoch.previous_version else None
        new = await version(epoch.profile, epoch.version)
        progress = {
            "epoch": epoch.number,
            "applied": applied,
            "pending": pending,
            "change": await changes.between(self._core.profiles.diffs, old, new, epoch.kept_settings),
            "superseded_by": later.number if later else None,
            "superseded_at": later.created_at if later else None,
        }
        return RolloutOut.model_validate(msgspec.structs.asdict(epoch) | progress)
