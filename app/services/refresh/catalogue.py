"""Lists profiles and their versions, without addresses, headers or anything else that may be secret."""

from functools import partial

from app.services.core import Core
from app.store import profiles, rollouts
from app.values.epochs import Standing
from app.values.replies import moment
from app.values.rollouts import ProfileOut, VersionOut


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

    async def versions(self, profile: str) -> list[VersionOut]:
        """Return the profile's versions, newest first."""
        default = (await self._core.profiles.head(profile)).default_version
        counts = await self._open_sessions(profile)
        found = await self._core.database.read(partial(profiles.versions, profile=profile))
        return [
            VersionOut(id=name, created_at=moment(at), default=name == default, sessions=counts.get(name, 0))
            for name, at in found
        ]

    async def _summary(self, name: str, standing: Standing) -> ProfileOut:
        targets = self._core.targets
        version = await self._core.profiles.version(name, standing.head.current_version)
        return ProfileOut(
            name=name,
            version=standing.head.default_version,
            provider=targets.provider(version.config).kind.value,
            model=targets.model(version.config),
            publish="refresh" if standing.pushed else version.config.publish,
            toolsets=version.config.toolsets,
            skills=tuple(skill.name for skill in version.skills),
            sessions=sum((await self._open_sessions(name)).values()),
            source="push" if standing.pushed else "folder",
            retired=standing.retired,
        )

    async def _open_sessions(self, profile: str) -> dict[str | None, int]:
        return await self._core.database.read(partial(rollouts.open_sessions, profile=profile))
