"""Publishes a version and records an epoch. Sessions find it at their next boundary."""

import logging
from collections.abc import Callable

import msgspec

from app.errors import Conflict, Invalid, NotFound
from app.services.core import Core
from app.services.profiles import publishing
from app.services.refresh import changes, checks, choices, stable
from app.services.refresh.catalogue import Catalogue
from app.services.refresh.choices import Choice
from app.services.refresh.estimate import Estimator, Survey
from app.services.refresh.progress import Progress
from app.services.refresh.pushes import Pushes
from app.store import epochs, profiles, rollouts, sessions
from app.store.tx import Tx
from app.values.epochs import Epoch, Head
from app.values.profile import Version
from app.values.rollouts import RefreshOut, RefreshRequest, RollbackRequest
from app.values.sessions import DEFAULT, Caller, Session

logger = logging.getLogger(__name__)

Also = Callable[[Tx, Epoch], None]
"""Runs in the transaction that records a new epoch, and undoes all of it by raising."""
_Complete = Callable[[Tx, Head | None, Epoch], Epoch]
_KEPT = "These settings are no part of what the model sees, and stay as they are: {}."
_NO_CANDIDATE = "This version is the stable one, so there is no candidate to try."
_PASSED_OVER = (
    "New sessions have been getting {}, an edit that no refresh has made stable, and this takes them back "
    "to {}. To keep the edit, refresh to its version with mode new_sessions."
)
_UNKNOWN = "Several versions have answered turns, so there is no diff, and a rollback must name a version."


class Refreshes:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._estimator = Estimator(core)
        self.progress = Progress(core)
        self.catalogue = Catalogue(core)
        self.pushes = Pushes(core)
        self.recorded: list[Also] = []
        """What runs for every new epoch, after the request's own `also`."""

    async def refresh(self, caller: Caller, request: RefreshRequest, also: Also | None = None) -> RefreshOut:
        checks.check_request(request)
        session = await self._session(caller, request)
        profile = session.profile if session else request.profile or DEFAULT
        choice = await choices.choose(self._core, profile, request.version, one_session=session is not None)

        def complete(tx: Tx, head: Head | None, epoch: Epoch) -> Epoch:
            return stable.refresh(tx, head, epoch, choice.version)

        return await self._roll_out(caller, request, choice, complete, also)

    async def rollback(
        self, caller: Caller, number: int, request: RollbackRequest, also: Also | None = None
    ) -> RefreshOut:
        """Withdraw the candidate or the stable version that this epoch brought, from those that have it."""
        regretted = await self.progress.epoch(number)
        profile, name = regretted.profile, request.version or regretted.previous_version

        def choose(tx: Tx) -> Choice:
            head = profiles.head(tx, profile)
            assert head is not None
            if (problem := stable.obstacle(tx, head, regretted)) is not None or name is None:
                raise problem or stable.unknown(regretted)
            return Choice(profiles.get_version(tx, profile, name))

        def complete(tx: Tx, head: Head | None, epoch: Epoch) -> Epoch:
            assert head is not None
            return stable.rollback(tx, head, regretted, epoch)

        as_refresh = RefreshRequest(mode=request.mode, version=name, dry_run=request.dry_run)
        return await self._roll_out(
            caller, as_refresh, await self._core.database.read(choose), complete, also
        )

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

    async def _roll_out(
        self, caller: Caller, request: RefreshRequest, choice: Choice, complete: _Complete, also: Also | None
    ) -> RefreshOut:
        """Draft the epoch for the report. Then draft it again under the lock, and record that one."""
        core, version, now = self._core, choice.version, self._core.clock()
        profile, key = version.profile, request.idempotency_key
        await checks.check_fits(core.targets, version)
        asked = Epoch(
            number=0,
            profile=profile,
            session_id=request.session_id,
            version=version.id,
            previous_version=None,
            mode=request.mode,
            percent=request.share,
            due_at=request.due_at(now),
            requested_by=caller.admin or "anonymous",
            created_at=now,
            request_digest=request.digest(profile),
        )

        def draft(tx: Tx) -> tuple[Epoch, Version]:
            head = profiles.head(tx, profile)
            epoch = complete(tx, head, asked)
            settings = choices.settings_for(tx, core.targets, head, choice)
            kept = changes.differing_settings(version.config, settings.config)
            return epoch.replace(kept_settings=kept), settings

        epoch, _ = await core.database.read(draft)
        choice = choice.replace(warnings=choice.warnings + await self._passed_over(epoch))
        survey = await self._estimator.survey(epoch, version, request.deadline)
        figures = {"sessions": survey.sessions, "estimate": msgspec.structs.asdict(survey.costs[epoch.mode])}
        if request.dry_run:
            return await self._report(epoch.replace(**figures), choice, survey)
        if choice.reading is None:  # an edit that is still unseen must not undo this afterwards
            await core.profiles.standing(profile)

        def record(tx: Tx) -> Epoch:
            if asked.session_id is not None and sessions.lock(tx, asked.session_id) is None:
                raise NotFound("session", asked.session_id)
            epochs.lock(tx)
            if key is not None and (earlier := epochs.by_key(tx, key)):
                checks.check_repeats(request, asked, earlier)
                return earlier  # whatever the files say by now
            checks.check_preview(tx, request.preview, asked)
            (epoch, settings), number = draft(tx), epochs.next_number(tx)
            epoch = epoch.replace(number=number, first_epoch=epoch.first_epoch or number, **figures)
            if choice.reading and epoch.session_id is None:
                core.profiles.sources.record(tx, choice.reading)
            publishing.publish_epoch(tx, epoch, version, settings, from_files=choice.reading is not None)
            epochs.insert(tx, epoch, key)
            for hook in filter(None, (also, *self.recorded)):
                hook(tx, epoch)
            return epoch

        epoch = await core.profiles.publish(record)
        verb = "restores" if epoch.rolls_back else "rolls out"
        logger.info(
            "epoch %d: %s %s %s in profile %s (%s)",
            *(epoch.number, epoch.requested_by, verb, epoch.version, profile, epoch.mode),
        )
        return await self._report(epoch, choice, survey)

    async def _passed_over(self, epoch: Epoch) -> tuple[str, ...]:
        """Warn if a canary or a rollback takes from new sessions an edit that published itself."""

        def find(tx: Tx) -> str | None:
            head = profiles.head(tx, epoch.profile)
            return publishing.unrefreshed_edit(tx, epoch.profile, head) if head else None

        edit = await self._core.database.read(find) if epoch.share < 100 else None
        return () if edit in (None, epoch.version) else (_PASSED_OVER.format(edit, epoch.returns_to),)

    async def _report(self, epoch: Epoch, choice: Choice, survey: Survey) -> RefreshOut:
        held = {}
        if epoch.session_id is None:
            held = await self._core.database.read(lambda tx: rollouts.held(tx, epoch.profile))
        named = (epoch.version, epoch.previous_version)
        others = {name: count for name, count in held.items() if name not in named}
        warnings = (
            (epoch.kept_settings, _KEPT.format(", ".join(epoch.kept_settings))),
            (0 < epoch.share < 100 and epoch.returns_to == epoch.version, _NO_CANDIDATE),
            (epoch.previous_version is None and others, _UNKNOWN),
        )
        figures = {
            "epoch": epoch.number or None,
            "dry_run": not epoch.number,
            "warm_sessions": survey.warm,
            "estimates": survey.costs,
            "other_versions": others,
            "warnings": [*choice.warnings, *(text for applies, text in warnings if applies)],
        }
        return RefreshOut.model_validate(await self.progress.describe(epoch, choice.version) | figures)
