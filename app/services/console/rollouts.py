"""A refresh with the rollback that it offers, and a rollback that does what its page said or nothing."""

from functools import partial

from app.errors import Conflict, Problem
from app.services.core import Core
from app.services.refresh.guarded.plans import cost_basis
from app.services.refresh.guarded.verdict import decide
from app.services.refresh.service import Refreshes
from app.store import comparison, profiles
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Epoch
from app.values.guarded import FigureOut, Plan
from app.values.rollouts import RefreshOut, RollbackRequest, RolloutDetailOut
from app.values.sessions import Caller


class RolloutView(Value):
    rollout: RolloutDetailOut
    rollback: RefreshOut | None
    """The dry run of its rollback, if it has one."""
    obstacle: str | None
    """Why it has none, although it could be rolled back."""
    widens: bool
    """Whether it is a step of the present candidate that only an operator can widen."""
    figures: tuple[FigureOut, ...]
    """For such a step, the figures that a guard with the default margins would read."""


class Rollouts:
    def __init__(self, core: Core, refreshes: Refreshes) -> None:
        self._database = core.database
        self._refreshes = refreshes

    async def view(self, caller: Caller, number: int, *, quick: bool = False) -> RolloutView:
        """Gather what a refresh's card shows. `quick` leaves out the versions' totals if they are slow."""
        progress, read = self._refreshes.progress, self._database.read
        epoch, rollout = await progress.epoch(number), await progress.of(number, quick=quick)
        rollback, obstacle = None, None
        if rollout.can_roll_back:
            dry_run = partial(self._refreshes.rollback, caller, number, RollbackRequest(dry_run=True))
            try:
                rollback = await progress.kept.get("rollback", epoch, dry_run)
            except Problem as problem:
                obstacle = problem.detail
        head = await read(lambda tx: profiles.head(tx, rollout.profile))
        on_trial = bool(head and head.candidate and head.candidate.first_epoch == rollout.first_epoch)
        figures: tuple[FigureOut, ...] = ()
        if widens := on_trial and rollout.rollout is None:
            figures = await progress.kept.get("canary", epoch, lambda: read(partial(_as_guarded, epoch)))
        return RolloutView(rollout, rollback, obstacle, widens, figures)

    async def roll_back(self, caller: Caller, epoch: int, version: str, withdrawn: set[str]) -> RefreshOut:
        """Roll an epoch back, but only if that still restores `version` and withdraws just `withdrawn`."""

        def check(_: Tx, rollback: Epoch) -> None:
            if (rollback.version, set(rollback.withdrawn)) != (version, withdrawn):
                raise Conflict("preview_outdated", "The profile has changed since that page was shown.")

        return await self._refreshes.rollback(caller, epoch, RollbackRequest(), check)


def _as_guarded(canary: Epoch, tx: Tx) -> tuple[FigureOut, ...]:
    """Return the figures of a canary's step, as if it were the one step of a guarded rollout."""
    stable, new = (
        profiles.get_version(tx, canary.profile, name).config for name in (canary.returns_to, canary.version)
    )
    units = comparison.by_unit(tx, [canary], cost_basis(stable, new))
    return tuple(map(FigureOut.model_validate, decide(Plan((canary.percent, 100)), 0, 0, units).figures))
