"""Publishes a version and records an epoch. Sessions find it at their next boundary."""

import logging

import msgspec

from app.errors import BrokenProfile, Conflict, Invalid, NotFound
from app.services.core import Core
from app.services.prefix.compaction import threshold
from app.services.profiles.epochs import cohort_size
from app.services.refresh import changes
from app.services.refresh.catalogue import Catalogue
from app.services.refresh.estimate import Estimator, Survey
from app.services.refresh.progress import Progress
from app.store import epochs, profiles, sessions
from app.store.rollouts import Scope
from app.store.tx import Tx
from app.values.epochs import Epoch, Head, Mode
from app.values.messages import text_tokens
from app.values.profile import Version
from app.values.rollouts import Preview, RefreshReport, RefreshRequest
from app.values.sessions import DEFAULT, Caller, Session

logger = logging.getLogger(__name__)


class Refreshes:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._estimator = Estimator(core)
        self.progress = Progress(core)
        self.catalogue = Catalogue(core)

    async def refresh(self, caller: Caller, request: RefreshRequest) -> RefreshReport:
        _check(request)
        core, mode = self._core, request.mode
        session = await self._session(caller, request)
        profile = session.profile if session else request.profile or DEFAULT
        version, files_version = await self._version(profile, request.version)
        # Not `Profiles.head`, which would publish an edit.
        head = await core.database.read(lambda tx: profiles.head(tx, profile))
        default = await core.profiles.version(profile, head.default_version) if head else None
        if request.percent < 100:
            _check_staged(default or version)

        await self._check_fits(version)

        scope = Scope(profile, request.session_id, cohort_size(request.percent))
        survey = await self._estimator.survey(scope, version, request.deadline)
        previous = await self._previous(version, default, survey, session)
        covered = [] if mode is Mode.NEW_SESSIONS else list(survey.groups.values())
        now = core.clock()
        report = RefreshReport(
            epoch=None,
            dry_run=request.dry_run,
            profile=profile,
            session_id=request.session_id,
            version=version.id,
            previous_version=previous.id if previous else None,
            mode=mode,
            percent=request.percent,
            due_at=now if mode is Mode.NEXT_TURN else request.deadline and now + request.deadline,
            sessions=sum(group.sessions for group in covered),
            warm_sessions=sum(group.warm for group in covered),
            change=await changes.between(core.profiles.diffs, previous, version),
            estimate=survey.costs[mode],
            estimates=survey.costs,
            warnings=core.profiles.warnings(profile) if version.id == files_version else (),
        )
        if request.dry_run:
            return report

        who = caller.admin or "anonymous"

        def record(tx: Tx) -> int:
            number = _record(tx, report, version, files_version, who, now)
            _check_preview(tx, request.preview, report, number)
            return number

        number = await core.database.write(record)
        core.metrics.epoch.set(number)
        logger.info("epoch %d: %s rolls %s out to profile %s (%s)", number, who, version.id, profile, mode)
        return report.replace(epoch=number)

    async def _check_fits(self, version: Version) -> None:
        size = text_tokens(version.static)
        limit = threshold(version.config, await self._core.targets.of_profile(version.config))
        if limit is not None and size >= limit:
            raise Invalid(
                "prompt_too_large",
                f"The prompt alone takes about {size} tokens, and a history is compacted at {limit}, so "
                "every turn would fail. Shorten it, or raise context_window or the compaction threshold.",
            )

    async def _session(self, caller: Caller, request: RefreshRequest) -> Session | None:
        if (session_id := request.session_id) is None:
            return None
        session = await self._core.database.read(lambda tx: sessions.get(tx, session_id, caller.tenant))
        if request.profile not in (None, session.profile):
            raise Invalid(
                "invalid_request", f"profile: this session belongs to {session.profile!r}. Leave it out."
            )
        if session.status != "open":
            raise Conflict("session_ended", "This session has ended, so it has no next turn to refresh.")
        return session

    async def _version(self, profile: str, named: str | None) -> tuple[Version, str | None]:
        """The version to roll out, and what the files give now. A rollback works while they are broken."""
        if named is None:
            version = await self._core.profiles.read(profile)
            return version, version.id
        version = await self._core.profiles.version(profile, named)
        try:
            return version, (await self._core.profiles.read(profile)).id
        except (BrokenProfile, NotFound):
            return version, None

    async def _previous(
        self, new: Version, default: Version | None, survey: Survey, session: Session | None
    ) -> Version | None:
        """What the refresh replaces. A new session may have made the edit the default already."""
        if session is None and default is not None and default.id != new.id:
            return default
        others = {name: group.sessions for name, group in survey.groups.items() if session or name != new.id}
        if not others:
            return default
        return await self._core.profiles.version(new.profile, max(others, key=others.__getitem__))


def _check(request: RefreshRequest) -> None:
    one_session = request.session_id is not None
    waits = request.mode in (Mode.WHEN_COLD, Mode.APPEND)
    for wrong, detail in (
        (not 0 < request.percent <= 100, "percent: must be above 0 and at most 100."),
        (request.deadline is not None and not request.deadline > 0, "deadline: must be longer than nothing."),
        (request.deadline is not None and not waits, "deadline: goes with mode when_cold or append."),
        (one_session and request.percent < 100, "percent: goes with a profile, not with one session."),
        (
            one_session and request.mode is Mode.NEW_SESSIONS,
            "mode: new_sessions would never reach this session.",
        ),
    ):
        if wrong:
            raise Invalid("invalid_request", detail)


def _check_staged(default: Version) -> None:
    if default.config.publish != "refresh":
        raise Invalid(
            "publish_is_auto",
            'percent: with publish = "auto", every new session would get the edit. '
            'Set publish = "refresh" in profile.toml, and refresh the whole profile once before the edit.',
        )


def _check_preview(tx: Tx, preview: Preview | None, report: RefreshReport, number: int) -> None:
    """Runs under the epoch counter's lock, so of two confirmations of one dry run only the first passes."""
    if preview is None:
        return
    if preview.version != report.version:
        raise Conflict("preview_outdated", "The files changed after the dry run.")
    if any(epoch.number > preview.newest_epoch for epoch in epochs.page(tx, report.profile, number, 1)):
        raise Conflict("preview_outdated", "The profile was refreshed after the dry run.")


def _record(
    tx: Tx, report: RefreshReport, version: Version, files_version: str | None, who: str, now: float
) -> int:
    if report.session_id is not None and sessions.lock(tx, report.session_id) is None:
        raise NotFound("session", report.session_id)
    number = epochs.advance(tx, by=1)
    profiles.put_version(tx, version, now)
    head = profiles.head(tx, report.profile)
    if head is None or (report.session_id is None and report.percent == 100):
        files_version = files_version or (head.files_version if head else version.id)
        profiles.set_head(tx, report.profile, Head(version.id, number, files_version))
    epochs.insert(
        tx,
        Epoch(
            number=number,
            profile=report.profile,
            session_id=report.session_id,
            version=version.id,
            previous_version=report.previous_version,
            mode=report.mode,
            percent=report.percent,
            due_at=report.due_at,
            requested_by=who,
            created_at=now,
            sessions=report.sessions,
            estimate=msgspec.structs.asdict(report.estimate),
        ),
    )
    return number
