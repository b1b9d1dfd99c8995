"""Lists profiles and their versions, without addresses, headers or anything else that may be secret."""

from contextlib import suppress
from functools import partial

from app.errors import BrokenProfile, NotFound
from app.services.core import Core
from app.services.refresh.stable import stable_version
from app.store import profiles, rollouts
from app.values.epochs import Head, Standing
from app.values.replies import moment
from app.values.rollouts import CandidateOut, ProfileOut, VersionOut


class Catalogue:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def profiles(self, *, retired: bool = False) -> list[ProfileOut]:
        """Return the profiles in name order, with the retired ones if `retired` is set."""
        standings = await self._core.profiles.standings()
        return [
            await self._summary(name, found)
            for name, found in standings.items()
            if retired or not found.retired
        ]

    async def profile(self, name: str) -> ProfileOut:
        return await self._summary(name, await self._standing(name))

    async def versions(self, profile: str) -> list[VersionOut]:
        """Return the profile's versions, newest first."""
        default = (await self._standing(profile)).head.default_version
        counts = await self._open_sessions(profile)
        found = await self._core.database.read(partial(profiles.versions, profile=profile))
        return [
            VersionOut(id=name, created_at=moment(at), default=name == default, sessions=counts.get(name, 0))
            for name, at in found
        ]

    async def _standing(self, profile: str) -> Standing:
        """Return the profile as it is stored, so that a page that keeps asking publishes no edit."""
        stored = await self._core.database.read(partial(profiles.standing, profile=profile))
        return stored or await self._core.profiles.standing(profile)

    async def _summary(self, name: str, standing: Standing) -> ProfileOut:
        targets, candidate = self._core.targets, standing.head.candidate
        version = await self._core.profiles.version(name, standing.head.current_version)
        return ProfileOut(
            name=name,
            version=standing.head.default_version,
            stable_version=standing.head.stable_version or await self._unrecorded_stable(name, standing.head),
            candidate=CandidateOut.model_validate(candidate) if candidate else None,
            provider=targets.provider(version.config).kind.value,
            model=targets.model(version.config),
            publish="refresh" if standing.pushed else version.config.publish,
            toolsets=version.config.toolsets,
            skills=tuple(skill.name for skill in version.skills),
            sessions=sum((await self._open_sessions(name)).values()),
            source="push" if standing.pushed else "folder",
            retired=standing.retired,
        )

    async def _unrecorded_stable(self, profile: str, head: Head) -> str | None:
        """Return the stable version that the profile's first refresh would find."""
        new = head.default_version
        with suppress(BrokenProfile, NotFound):
            new = (await self._core.profiles.sources.read(profile)).version.id
        return await self._core.database.read(lambda tx: stable_version(tx, profile, head, new))

    async def _open_sessions(self, profile: str) -> dict[str | None, int]:
        return await self._core.database.read(partial(rollouts.open_sessions, profile=profile))
