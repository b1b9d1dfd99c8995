"""Lists profiles and their versions, without addresses, headers or anything else that may be secret."""

from functools import partial

from app.services.core import Core
from app.store import rollouts
from app.values.rollouts import ProfileSummary, VersionSummary


class Catalogue:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def profiles(self) -> list[ProfileSummary]:
        """In name order."""
        targets = self._core.targets
        return [
            ProfileSummary(
                name=version.profile,
                version=version.id,
                provider=targets.provider(version.config).kind.value,
                model=targets.model(version.config),
                publish=version.config.publish,
                toolsets=version.config.toolsets,
                skills=tuple(skill.name for skill in version.skills),
                sessions=sum((await self._open_sessions(version.profile)).values()),
            )
            for version in await self._core.profiles.defaults()
        ]

    async def versions(self, profile: str) -> list[VersionSummary]:
        """Newest first."""
        default = await self._core.profiles.default(profile)
        sessions = await self._open_sessions(profile)
        return [
            VersionSummary(version_id, created_at, version_id == default.id, sessions.get(version_id, 0))
            for version_id, created_at in await self._core.profiles.history(profile)
        ]

    async def _open_sessions(self, profile: str) -> dict[str | None, int]:
        return await self._core.database.read(partial(rollouts.open_sessions, profile=profile))
