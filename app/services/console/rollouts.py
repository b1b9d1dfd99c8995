"""A refresh with the rollback that it offers, and a rollback that does what its page said or nothing."""

from app.errors import Conflict, Problem
from app.services.core import Core
from app.services.refresh.service import Refreshes
from app.store import profiles
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Epoch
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


class Rollouts:
    def __init__(self, core: Core, refreshes: Refreshes) -> None:
        self._database = core.database
        self._refreshes = refreshes

    async def view(self, caller: Caller, epoch: int) -> RolloutView:
        rollout, rollback, obstacle = await self._refreshes.progress.of(epoch), None, None
        if rollout.can_roll_back:
            try:
                rollback = await self._refreshes.rollback(caller, epoch, RollbackRequest(dry_run=True))
            except Problem as problem:
                obstacle = problem.detail
        head = await self._database.read(lambda tx: profiles.head(tx, rollout.profile))
        on_trial = bool(head and head.candidate and head.candidate.first_epoch == rollout.first_epoch)
        return RolloutView(rollout, rollback, obstacle, widens=on_trial and rollout.rollout is None)

    async def roll_back(self, caller: Caller, epoch: int, version: str, withdrawn: set[str]) -> RefreshOut:
        """Roll an epoch back, but only if that still restores `version` and withdraws just `withdrawn`."""

        def check(_: Tx, rollback: Epoch) -> None:
            if (rollback.version, set(rollback.withdrawn)) != (version, withdrawn):
                raise Conflict("preview_outdated", "The profile has changed since that page was shown.")

        return await self._refreshes.rollback(caller, epoch, RollbackRequest(), check)
