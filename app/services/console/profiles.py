"""Gathers what a profile's page shows, from its files to its rollout."""

from typing import Literal

from app.errors import BrokenProfile, NotFound
from app.services.console.rollouts import Rollouts, RolloutView
from app.services.core import Core
from app.services.refresh import changes
from app.services.refresh.service import Refreshes
from app.services.rehearsals.service import Rehearsals
from app.store import epochs, insights
from app.values.base import Value
from app.values.epochs import Epoch
from app.values.pages import split
from app.values.profile import Version
from app.values.rehearsals import RehearsalOut
from app.values.rollouts import ChangeOut, ProfileOut, VersionOut
from app.values.sessions import Caller
from app.values.turns import FeedbackQuery, ScoredTurn

_Standing = Literal["stable", "candidate", "rolled back", "new"]
_LISTED = 8
_BELOW_ZERO = -1e-9


class Asked(Value):
    """What a reader has chosen on the page."""

    version: str | None = None
    """The version whose diff is shown. By default that is the files', if they are not rolled out."""
    against: str | None = None
    votes: str | None = None
    """The version whose down-voted turns are listed. None lists every version's."""
    after: str | None = None
    """The cursor of the down-voted turn after which that list begins."""


class Compared(Value):
    version: str
    against: str | None
    change: ChangeOut


class ProfilePage(Value):
    profile: ProfileOut
    versions: list[VersionOut]
    files: str | None
    """The version that the profile's files give, or None if `broken` says why they give none."""
    standing: _Standing
    """What has become of that version."""
    broken: str | None
    warnings: tuple[str, ...]
    compared: Compared | None
    latest: RolloutView | None
    """The newest refresh that was not of one session."""
    epochs: list[Epoch]
    rehearsals: list[RehearsalOut]
    down_voted: list[ScoredTurn]
    more_votes: bool

    @property
    def rehearsed(self) -> RehearsalOut | None:
        """The newest listed rehearsal of the version whose diff is shown."""
        shown = self.compared and self.compared.version
        return next((each for each in self.rehearsals if each.version == shown), None)

    def sessions_on(self, version: str) -> int:
        return sum(each.sessions for each in self.versions if each.id == version)


class ProfilePages:
    def __init__(self, core: Core, refreshes: Refreshes, rehearsals: Rehearsals) -> None:
        self._core = core
        self._refreshes = refreshes
        self._rehearsals = rehearsals

    async def page(self, caller: Caller, name: str, asked: Asked) -> ProfilePage:
        core, catalogue = self._core, self._refreshes.catalogue
        profile, versions = await catalogue.profile(name), await catalogue.versions(name)
        try:
            reading = await core.profiles.sources.read(name)
            files, warnings, broken = reading.version, reading.files.warnings, None
        except (BrokenProfile, NotFound) as problem:
            files, warnings, broken = None, (), problem.detail
        newest, listed = await core.database.read(
            lambda tx: (insights.newest_epochs(tx).get(name), epochs.page(tx, name, None, _LISTED))
        )
        query = FeedbackQuery(name, asked.votes, _BELOW_ZERO)
        votes, more = split(await core.turn_records.scored(caller, query, asked.after, _LISTED + 1), _LISTED)
        latest = await Rollouts(core, self._refreshes).view(caller, newest, quick=True) if newest else None
        version = files.id if files else None
        standing = _standing(version, profile, latest)
        shown = asked.version or (version if standing == "new" else None)
        compared = await self._compared(profile, versions, files, shown, asked.against) if shown else None
        return ProfilePage(
            profile=profile,
            versions=versions,
            files=version,
            standing=standing,
            broken=broken,
            warnings=warnings,
            compared=compared,
            latest=latest,
            epochs=listed,
            rehearsals=await self._rehearsals.page(name, None, _LISTED),
            down_voted=list(votes),
            more_votes=more,
        )

    async def _compared(
        self,
        profile: ProfileOut,
        versions: list[VersionOut],
        files: Version | None,
        shown: str,
        chosen: str | None,
    ) -> Compared:
        """Compare a version with stable, stable with the one that it replaced, or else with an older one."""

        async def find(version: str) -> Version:
            if files is not None and files.id == version:
                return files
            return await self._core.profiles.version(profile.name, version)

        ids = [each.id for each in versions]
        older = ids[ids.index(shown) + 1 :] if shown in ids else ids
        made = await self._core.database.read(lambda tx: epochs.making_stable(tx, profile.name, shown))
        choices = (chosen, profile.stable_version, made.previous_version if made else None, *older)
        against = next((each for each in choices if each not in (None, shown)), None)
        old = await find(against) if against else None
        return Compared(
            shown, against, await changes.between(self._core.profiles.diffs, old, await find(shown))
        )


def _standing(version: str | None, profile: ProfileOut, latest: RolloutView | None) -> _Standing:
    if version == profile.stable_version:
        return "stable"
    if profile.candidate and version == profile.candidate.version:
        return "candidate"
    taken_back = latest.rollout.withdrawn if latest and latest.rollout.rolls_back else ()
    return "rolled back" if version in taken_back else "new"
