"""Starts guarded rollouts and applies the guard's verdicts, each in the transaction of an ordinary epoch."""

import logging

from app.errors import Conflict, InvalidField, Problem, StoreUnavailable
from app.services.core import Core
from app.services.refresh.guarded.plans import cost_basis, plan_of
from app.services.refresh.guarded.readings import Reading, read
from app.services.refresh.guarded.watch import Watch
from app.services.refresh.service import Refreshes
from app.store import epochs, guarded, profiles
from app.store.tx import Tx
from app.values.epochs import Epoch, Mode
from app.values.guarded import Action, Decision, GuardedRollout, Verdict
from app.values.rollouts import RefreshOut, RefreshRequest, RollbackRequest
from app.values.sessions import Caller

logger = logging.getLogger(__name__)

_GUARD = Caller(None, admin="guard")


class GuardedRollouts:
    def __init__(self, core: Core, refreshes: Refreshes) -> None:
        self._core = core
        self._refreshes = refreshes
        refreshes.recorded.append(_yield_to)
        Watch(core, self._review)

    async def refresh(self, caller: Caller, request: RefreshRequest) -> RefreshOut:
        """Record a refresh. With `steps`, it is the first step of a guarded rollout."""
        if (plan := plan_of(request)) is None:
            return await self._refreshes.refresh(caller, request)

        def start(tx: Tx, epoch: Epoch) -> None:
            stable = _check_differs(epoch)
            _yield_to(tx, epoch)
            reason = f"An operator ({epoch.requested_by}) started it."
            first = Decision("start", epoch.number, epoch.created_at, epoch.percent, reason)
            old, new = (profiles.get_version(tx, epoch.profile, name) for name in (stable, epoch.version))
            basis = cost_basis(old.config, new.config)
            rollout = GuardedRollout(
                epoch.profile, epoch.version, stable, request.mode, request.deadline, plan, basis, (first,)
            )
            guarded.put(tx, rollout)

        report = await self._refreshes.refresh(caller, request, start)
        if request.dry_run:
            _check_differs(report)
        return report

    async def review(self) -> None:
        """Read each running rollout once, and apply its verdict."""
        for profile in await self._core.database.read(guarded.running_profiles):
            await self._review(profile)

    async def observe(self) -> None:
        """Update the gauge of each profile's last automatic rollback."""
        for profile, at in (await self._core.database.read(guarded.last_automatic_rollbacks)).items():
            self._core.metrics.last_automatic_rollback.labels(profile).set(at)

    async def _review(self, profile: str) -> Reading | None:
        """Read the profile's running rollout, if it has one, and apply the verdict."""

        def read_running(tx: Tx) -> Reading | None:
            rollout = guarded.newest(tx, profile, state="running")
            return None if rollout is None else read(tx, rollout, self._core.clock())

        reading = await self._core.database.read(read_running)
        if reading is not None and reading.verdict.action != "wait":
            try:
                await self._apply(reading.rollout, reading.verdict)
            except StoreUnavailable:
                raise
            except Problem as problem:
                await self._note_obstacle(reading.rollout, problem.detail)
            except Exception:
                await self._note_obstacle(reading.rollout, "It met an internal error, which the log has.")
                raise
        return reading

    async def _apply(self, seen: GuardedRollout, verdict: Verdict) -> None:
        action: Action = "roll_back"
        percent = seen.latest.percent
        if verdict.action == "widen":
            percent = seen.plan.steps[len(seen.steps_taken)]
            action = "complete" if percent == 100 else "widen"

        def record(tx: Tx, epoch: Epoch) -> None:
            if not _stands(tx, seen):
                raise Conflict("rollout_moved_on", "An operator or another replica decided first.")
            decision = Decision(
                action, epoch.number, epoch.created_at, percent, verdict.reason, True, verdict.figures
            )
            guarded.put(tx, seen.after(decision))

        if action == "roll_back":
            await self._refreshes.rollback(_GUARD, seen.latest.epoch, RollbackRequest(Mode.NEXT_TURN), record)
            self._core.metrics.automatic_rollbacks.labels(seen.profile).inc()
            logger.warning("rolled back %s of profile %s. %s", seen.version, seen.profile, verdict.reason)
        else:
            step = RefreshRequest(
                seen.profile, mode=seen.mode, deadline=seen.deadline, percent=percent, version=seen.version
            )
            await self._refreshes.refresh(_GUARD, step, record)

    async def _note_obstacle(self, seen: GuardedRollout, obstacle: str) -> None:
        """Record why a verdict was not applied, unless the cause is that someone else decided first."""

        def note(tx: Tx) -> bool:
            epochs.lock(tx)
            if stands := _stands(tx, seen):
                guarded.put(tx, seen.replace(obstacle=obstacle))
            return stands

        if obstacle != seen.obstacle and await self._core.database.write(note):
            logger.warning("the guarded rollout of profile %s is stuck: %s", seen.profile, obstacle)


def _check_differs(first: Epoch | RefreshOut) -> str:
    """Return the stable version, or refuse a rollout that has none to be compared with."""
    if first.previous_version is None or first.previous_version == first.version:
        raise InvalidField(
            "steps", f"{first.version} is the stable version already, so there is nothing to compare it with."
        )
    return first.previous_version


def _stands(tx: Tx, seen: GuardedRollout) -> bool:
    """Return whether nothing has been decided about the rollout since it was read."""
    now = guarded.newest(tx, seen.profile)
    return now is not None and now.latest.epoch == seen.latest.epoch


def _yield_to(tx: Tx, epoch: Epoch) -> None:
    """End the running rollout that an operator's epoch overrules, and the complete one that it takes back."""
    if epoch.session_id is not None:
        return
    action: Action = "roll_back" if epoch.rolls_back else "supersede"
    did = "rolled it back" if epoch.rolls_back else "refreshed the profile"
    reason = f"An operator ({epoch.requested_by}) {did} in epoch {epoch.number}."
    ended = [guarded.newest(tx, epoch.profile, state="running")]
    complete = guarded.newest(tx, epoch.profile, state="complete") if epoch.rolls_back else None
    if complete is not None and complete.version in epoch.withdrawn:
        ended.append(complete)
    for rollout in ended:
        if rollout is not None and rollout.latest.epoch != epoch.number:
            ending = Decision(action, epoch.number, epoch.created_at, rollout.latest.percent, reason)
            guarded.put(tx, rollout.after(ending))
