"""Publishes a version and records an epoch. Sessions find it at their next boundary."""

import logging
from contextlib import suppress

from app.errors import BrokenProfile, Conflict, Invalid, NotFound
from app.services.core import Core
from app.services.profiles import publishing
from app.services.profiles.epochs import cohort_size
from app.services.profiles.sources import Reading
from app.services.refresh import changes, checks
from app.services.refresh.catalogue import Catalogue
from app.services.refresh.estimate import Estimator
from app.services.refresh.previous import previous_version
from app.services.refresh.progress import Progress
from app.services.refresh.pushes import Pushes
from app.store import epochs, profiles, sessions
from app.store.rollouts import Scope
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Epoch, Head, Mode
from app.values.profile import Version
from app.values.replies import moment
from app.values.rollouts import CostOut, RefreshOut, RefreshRequest
from app.values.sessions import DEFAULT, Caller, Session
from app.values.sources import Origin

logger = logging.getLogger(__name__)

_ROLLBACK_STANDS = "The files hold what a rollback took back, so that rollback stands for this session."
_KEPT = "These settings are no part of what the model sees, and stay as they are: {}."
_RECORDED = {"profile", "session_id", "version", "previous_version", "mode", "percent", "sessions"}
"""The fields that an epoch takes from its refresh's report."""


class _Choice(Value):
    """The version that a refresh is to roll out."""

    version: Version
    reading: Reading | None
    """The profile's present files, or None if they are broken, which does not prevent a rollback."""
    warnings: tuple[str, ...] = ()
    kept_settings: tuple[str, ...] = ()

    @property
    def files_version(self) -> str | None:
        return self.reading.version.id if self.reading else None


class Refreshes:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._estimator = Estimator(core)
        self.progress = Progress(core)
        self.catalogue = Catalogue(core)
        self.pushes = Pushes(core)

    async def refresh(self, caller: Caller, request: RefreshRequest) -> RefreshOut:
        checks.check_request(request)
        core, mode = self._core, request.mode
        session = await self._session(caller, request)
        profile = session.profile if session else request.profile or DEFAULT
        # Not `Profiles.standing`, which would publish an edit.
        standing = await core.database.read(lambda tx: profiles.standing(tx, profile))
        head = standing.head if standing else None
        if request.version is None:
            choice = await self._from_files(profile, head, one_session=session is not None)
        else:
            choice = await self._by_version_id(profile, head, request.version)
        version = choice.version
        if request.percent < 100 and not (standing and standing.pushed):
            current = await core.profiles.version(profile, head.current_version) if head else version
            checks.check_staged(current.config)
        await checks.check_fits(core.targets, version)

        scope = Scope(profile, request.session_id, cohort_size(request.percent))
        survey = await self._estimator.survey(scope, version, request.deadline)
        previous = await self._previous(head, version, request.session_id) if head else None
        covered = [] if mode is Mode.NEW_SESSIONS else list(survey.groups.values())
        costs = {each: CostOut.model_validate(cost) for each, cost in survey.costs.items()}
        now = core.clock()
        report = RefreshOut(
            epoch=None,
            dry_run=request.dry_run,
            profile=profile,
            session_id=request.session_id,
            version=version.id,
            previous_version=previous.id if previous else None,
            mode=mode,
            percent=request.percent,
            due_at=None if (due_at := request.due_at(now)) is None else moment(due_at),
            sessions=sum(group.sessions for group in covered),
            warm_sessions=sum(group.warm for group in covered),
            change=await changes.between(core.profiles.diffs, previous, version, choice.kept_settings),
            estimate=costs[mode],
            estimates=costs,
            warnings=choice.warnings,
        )
        if request.dry_run:
            return report
        if request.version is not None:  # an edit that is still unseen must not undo the rollback afterwards
            await core.profiles.standing(profile)
        return await self._record(caller.admin or "anonymous", request, report, choice, now)

    async def _session(self, caller: Caller, request: RefreshRequest) -> Session | None:
        if (session_id := request.session_id) is None:
            return None
        session = await self._core.database.read(lambda tx: sessions.get(tx, session_id, caller.tenant))
        session.require_native()
        if request.profile not in (None, session.profile):
            raise Invalid(
                "invalid_request", f"profile: this session belongs to {session.profile!r}. Leave it out."
            )
        if session.status != "open":
            raise Conflict("session_ended", "This session has ended, so it has no next turn to refresh.")
        return session

    async def _from_files(self, profile: str, head: Head | None, *, one_session: bool) -> _Choice:
        core = self._core
        reading = await core.profiles.sources.read(profile, chosen=True)
        if head is not None:
            current = await core.profiles.version(profile, head.current_version)
            checks.check_not_emptied(profile, current.config, reading.files)
            if one_session and await core.database.read(
                lambda tx: publishing.is_withdrawn(tx, head, reading.version)
            ):
                default = await core.profiles.version(profile, head.default_version)
                return _Choice(default, reading, (_ROLLBACK_STANDS,))
        return _Choice(reading.version, reading, reading.files.warnings)

    async def _by_version_id(self, profile: str, head: Head | None, name: str) -> _Choice:
        core, reading = self._core, None
        with suppress(BrokenProfile, NotFound):
            reading = await core.profiles.sources.read(profile)
        if reading is not None and reading.version.id == name:
            return _Choice(reading.version, reading, reading.files.warnings)
        version = await core.profiles.version(profile, name)
        if head is None or name in head.trials:
            return _Choice(version, reading)
        newest = await core.profiles.version(profile, head.current_version)
        config = await core.database.read(lambda tx: publishing.settings_after_rollback(tx, version, newest))
        kept = changes.differing_settings(version.config, config)
        return _Choice(version, reading, (_KEPT.format(", ".join(kept)),) if kept else (), kept)

    async def _previous(self, head: Head, new: Version, session_id: str | None) -> Version:
        core = self._core
        found = await core.database.read(
            lambda tx: previous_version(tx, new.profile, session_id, head, new.id, core.clock())
        )
        return await core.profiles.version(new.profile, found)

    async def _record(
        self, who: str, request: RefreshRequest, report: RefreshOut, choice: _Choice, now: float
    ) -> RefreshOut:
        core, key = self._core, request.idempotency_key

        def record(tx: Tx) -> tuple[Epoch, bool]:
            if report.session_id is not None and sessions.lock(tx, report.session_id) is None:
                raise NotFound("session", report.session_id)
            epochs.advance(tx, by=0)
            if key is not None and (earlier := epochs.by_key(tx, key)):
                return earlier, False
            checks.check_preview(tx, request.preview, report)
            epoch = Epoch(
                **report.model_dump(include=_RECORDED),
                number=epochs.advance(tx, by=1),
                due_at=request.due_at(now),
                requested_by=who,
                created_at=now,
                estimate=report.estimate.model_dump(),
                kept_settings=choice.kept_settings,
                request_digest=request.digest(report.profile),
            )
            if choice.reading and choice.files_version == epoch.version and epoch.session_id is None:
                core.profiles.sources.record(tx, choice.reading, Origin.REFRESH)
            publishing.publish_epoch(tx, epoch, choice.version, choice.files_version)
            epochs.insert(tx, epoch, key)
            return epoch, True

        epoch, is_new = await core.database.write(record)
        core.profiles.publications += 1
        if not is_new:
            return await self._repeated(request, report, epoch)
        logger.info(
            "epoch %d: %s rolls %s out to profile %s (%s)",
            epoch.number,
            who,
            epoch.version,
            epoch.profile,
            epoch.mode,
        )
        return report.model_copy(update={"epoch": epoch.number})

    async def _repeated(self, request: RefreshRequest, report: RefreshOut, earlier: Epoch) -> RefreshOut:
        """Answer a retry with the epoch that the first attempt recorded, whatever the files say by now."""
        checks.check_repeats(request, report, earlier)
        rollout = await self.progress.rollout(earlier)
        recorded = ("epoch", "version", "previous_version", "due_at", "sessions", "change", "estimate")
        return report.model_copy(update={name: getattr(rollout, name) for name in recorded})
