"""Starts rehearsals as durable jobs, and reports on them."""

from operator import attrgetter

from app.errors import NotFound
from app.services.core import Core
from app.services.model_calls.authorise import check_price
from app.services.refresh import checks, choices
from app.services.rehearsals import findings, judge
from app.services.rehearsals.calls import check_priced
from app.services.rehearsals.run import Run
from app.store import epochs, jobs, profiles, rehearsals
from app.store.jobs import Job
from app.store.rehearsals import Tried
from app.store.tx import Tx
from app.values.base import new_id
from app.values.calls import Purpose
from app.values.profile import ProfileConfig, Version
from app.values.rehearsals import (
    JudgeSumsOut,
    RehearsalDetailOut,
    RehearsalOut,
    RehearsalRequest,
    RehearsalSummaryOut,
)
from app.values.replies import moment
from app.values.sessions import DEFAULT, Caller

_JOB = Purpose.REHEARSAL.value
_NEWEST = 20
_ASKED = attrgetter("version", "turns", "max_usd", "judge")
_BROKE_OFF = {"status": "failed", "passed": False, "reason": "It broke off. The service's log has the cause."}


class Rehearsals:
    def __init__(self, core: Core) -> None:
        self._core = core
        core.jobs.handlers[_JOB] = self._run

    async def start(
        self, caller: Caller, request: RehearsalRequest, *, unless_running: bool = False
    ) -> RehearsalDetailOut:
        """Draw the sample and start the job. The version is kept with the rehearsal, and not published.

        With `unless_running`, a running rehearsal that was asked the same is returned in place of a new one.
        """
        core, profile = self._core, request.profile or DEFAULT
        choice = await choices.choose(core, profile, request.version)
        settings = await core.database.read(
            lambda tx: choices.settings_for(tx, core.targets, profiles.head(tx, profile), choice)
        )
        version, tried = choice.version, Tried(choice.version, settings)
        await checks.check_fits(core.targets, version)
        in_force, judge_sums = await self._in_force(version), None
        await self._priced_model(version.config, in_force)
        if request.judge is not None:
            model = await self._priced_model(judge.settings_of(tried, in_force), in_force)
            judge_sums = JudgeSumsOut(model=model)

        tenants = tried.settings.config.tenants
        if caller.tenant is not None:
            tenants = (caller.tenant,) if tenants is None or caller.tenant in tenants else ()
        usual = await core.database.read(
            lambda tx: rehearsals.failure_rate(tx, profile, tenants, findings.OUTAGES)
        )
        drawn = await core.database.read(lambda tx: rehearsals.sample(tx, profile, tenants, request.turns))
        report = RehearsalOut(
            id=new_id("reh"),
            profile=profile,
            version=version.id,
            status="running",
            requested_by=caller.admin or "anonymous",
            created_at=moment(now := core.clock()),
            judge=request.judge,
            max_usd=request.max_usd,
            cost_usd=0,
            turns=len(drawn),
            done=0,
            passed=None,
            reason=None,
            summary=RehearsalSummaryOut(usual_outage_rate=usual, judge=judge_sums),
        )

        def insert(tx: Tx) -> RehearsalOut:
            if unless_running and (running := _running_like(tx, report)):
                return running
            rehearsals.insert(tx, report, tried, drawn)
            jobs.schedule(tx, report.id, _JOB, now)
            return report

        started = await core.database.write(insert)
        await core.jobs.start_due()
        return RehearsalDetailOut(**dict(started), data=())

    async def get(self, rehearsal_id: str) -> RehearsalDetailOut:
        def read(tx: Tx) -> RehearsalDetailOut:
            return RehearsalDetailOut(
                **dict(_report(tx, rehearsal_id)), data=rehearsals.pairs(tx, rehearsal_id)
            )

        return await self._core.database.read(read)

    async def page(self, profile: str | None, before: str | None, limit: int) -> list[RehearsalOut]:
        """Return rehearsals without their pairs, newest first. `before` is a rehearsal's id."""
        found = await self._core.database.read(
            lambda tx: rehearsals.page(tx, limit, profile=profile, before=before)
        )
        return [_as_it_stands(*each) for each in found]

    async def _run(self, job: Job) -> None:
        core = self._core
        report = await core.database.read(lambda tx: _report(tx, job.session_id))
        if report.status == "running":
            tried = await core.database.read(lambda tx: rehearsals.tried(tx, report.id))
            await Run(core, job, report, tried, await self._in_force(tried.version)).finish()

    async def _in_force(self, rehearsed: Version) -> ProfileConfig:
        """Return the profile's present settings. `Profiles.head` would publish an edit."""
        core, profile = self._core, rehearsed.profile
        head = await core.database.read(lambda tx: profiles.head(tx, profile))
        return (await core.profiles.version(profile, head.current_version) if head else rehearsed).config

    async def _priced_model(self, config: ProfileConfig, in_force: ProfileConfig) -> str:
        """Return the name of these settings' model, or refuse one whose cost could not be held to a limit."""
        target = await self._core.targets.of_profile(config)
        check_priced(target)
        if (in_force.budget.daily_usd, in_force.budget.monthly_usd) != (None, None):
            check_price(target)
        return target.model


def _running_like(tx: Tx, new: RehearsalOut) -> RehearsalOut | None:
    """Return a running rehearsal that was asked the same as `new`. Its lock lasts until the commit."""
    epochs.lock(tx)
    newest = (_as_it_stands(*each) for each in rehearsals.page(tx, _NEWEST, profile=new.profile))
    return next((each for each in newest if each.status == "running" and _ASKED(each) == _ASKED(new)), None)


def _report(tx: Tx, rehearsal_id: str) -> RehearsalOut:
    if not (found := rehearsals.page(tx, 1, only=rehearsal_id)):
        raise NotFound("rehearsal", rehearsal_id)
    return _as_it_stands(*found[0])


def _as_it_stands(report: RehearsalOut, has_job: bool) -> RehearsalOut:
    """A rehearsal whose job has ended without a verdict has failed, however that came about."""
    return report.model_copy(update=_BROKE_OFF) if report.status == "running" and not has_job else report
