"""Reports how far rollouts have come: for one epoch, for a list of them, and as metrics."""

import msgspec

from app.errors import NotFound
from app.services.core import Core
from app.services.refresh import changes, stable
from app.services.refresh.estimate import total
from app.services.refresh.guarded import readings
from app.services.refresh.kept_figures import KeptFigures
from app.store import comparison, epochs, profiles, rollouts, uptakes
from app.store.tx import Tx
from app.values.epochs import Epoch
from app.values.profile import Version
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
        self.kept = KeptFigures(core)
        self._counted_at: float | None = None
        self._overdue = core.metrics.gauge(
            "rollout_overdue_sessions",
            "Sessions that go on taking turns without a refresh that is due.",
            "profile",
        )

    async def epoch(self, number: int) -> Epoch:
        read = self._core.database.read
        if not 0 < number < 2**63 or (epoch := await read(lambda tx: epochs.find(tx, number))) is None:
            raise NotFound("epoch", number)
        return epoch

    async def of(self, number: int, *, quick: bool = False) -> RolloutDetailOut:
        """Return an epoch's progress and figures. `quick` leaves `comparison` empty if it is slow to read."""
        epoch = await self.epoch(number)
        rollout = await self.rollout(epoch)  # first, so that the cost covers every session that it counts
        compares = not (quick and await self.kept.is_slow(epoch))

        def figures(tx: Tx) -> dict[str, object]:
            return {
                "actual": total([rollouts.actual_cost(tx, epoch), uptakes.cost_of_notes(tx, number)]),
                "comparison": _compared(tx, epoch) if compares else [],
                "rollout": readings.report(tx, epoch, self._core.clock()),
            }

        name = "all figures" if compares else "quick figures"
        details = await self.kept.get(name, epoch, lambda: self._core.database.read(figures))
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

        def count(tx: Tx) -> dict[str, object]:
            # In this order, a session that moves on between the two is not missed.
            waiting = rollouts.waiting(tx, epoch)
            applied, under_way = uptakes.count(tx, epoch.number)
            later, head = epochs.superseding(tx, epoch), profiles.head(tx, epoch.profile)
            can_roll_back = head is not None and stable.obstacle(tx, head, epoch) is None
            return {
                "applied": applied,
                "pending": waiting + under_way,
                "superseded_by": later.number if later else None,
                "superseded_at": later.created_at if later else None,
                "can_roll_back": can_roll_back,
                "rollback_version": epoch.previous_version if can_roll_back else None,
            }

        progress = await self._core.database.read(count)
        return RolloutOut.model_validate(await self.describe(epoch) | progress)

    async def describe(self, epoch: Epoch, chosen: Version | None = None) -> dict[str, object]:
        """Return the fields that every reply about an epoch has. `chosen` need not be stored yet."""
        withdrawn = [name for name in epoch.withdrawn if name != epoch.version]
        # An epoch that only ends a canary is compared with that canary.
        replaced = next(
            (name for name in (epoch.previous_version, *withdrawn) if name != epoch.version), None
        )
        version = self._core.profiles.version
        old = await version(epoch.profile, replaced) if replaced else None
        new = chosen if chosen and chosen.id == epoch.version else await version(epoch.profile, epoch.version)
        change = await changes.between(self._core.profiles.diffs, old, new, epoch.kept_settings)
        return msgspec.structs.asdict(epoch) | {
            "epoch": epoch.number,
            "withdrawn": withdrawn,
            "change": change,
        }


def _compared(tx: Tx, epoch: Epoch) -> list[VersionFigures]:
    figures = comparison.by_version(tx, epoch)
    versions = dict.fromkeys(filter(None, (epoch.version, epoch.previous_version, *sorted(figures))))
    return [figures.get(version) or VersionFigures(version) for version in versions]
