"""A refresh in two steps: a dry run, and a confirmation that records what it showed or nothing."""

from app.errors import Conflict
from app.services.core import Core
from app.services.refresh.guarded.service import GuardedRollouts
from app.store import epochs
from app.values.epochs import Epoch
from app.values.rollouts import Preview, RefreshOut, RefreshRequest
from app.values.sessions import Caller


class Previews:
    def __init__(self, core: Core, refreshes: GuardedRollouts) -> None:
        self._database = core.database
        self._refreshes = refreshes

    async def dry_run(self, caller: Caller, request: RefreshRequest) -> tuple[RefreshOut, Preview]:
        report = await self._refreshes.refresh(caller, request.replace(dry_run=True))
        newest = await self._newest(report.profile)
        return report, Preview(report.version, newest.number if newest else 0)

    async def all_steps(self, caller: Caller, request: RefreshRequest) -> RefreshOut:
        """Price a guarded rollout to its end, which is as if it took every session now."""
        whole = request.replace(steps=None, step_turns=None, step_time=None, guard=None, dry_run=True)
        return await self._refreshes.refresh(caller, whole)

    async def confirm(self, caller: Caller, request: RefreshRequest, preview: Preview) -> int | None:
        """Record the previewed refresh and return its epoch. A repeated confirmation gets the same one."""
        confirmed = request.replace(preview=preview)
        try:
            return (await self._refreshes.refresh(caller, confirmed)).epoch
        except Conflict:
            epoch = await self._newest(request.profile)
            if epoch is None or epoch.requested_by != caller.admin:
                raise
            if epoch.request_digest != confirmed.digest(epoch.profile):
                raise
            return epoch.number

    async def _newest(self, profile: str | None) -> Epoch | None:
        return next(iter(await self._database.read(lambda tx: epochs.page(tx, profile, None, 1))), None)
