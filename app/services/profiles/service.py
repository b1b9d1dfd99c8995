"""Publishes a profile's files as versions, and looks versions up."""

import asyncio
import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from cachetools import LRUCache

from app.errors import BrokenProfile, NotFound, Problem
from app.services.profiles import publishing
from app.services.profiles.diffs import PromptDiffs
from app.services.profiles.folders import Folders, half_saved
from app.services.profiles.sources import Reading, Sources
from app.services.runtime.metrics import Metrics
from app.store import epochs, profiles
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock
from app.values.epochs import Head, Standing
from app.values.profile import ProfileFiles, Version

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Profiles:
    def __init__(
        self, home: Path, database: Database, metrics: Metrics, clock: Clock, known_toolsets: Collection[str]
    ) -> None:
        self.diffs = PromptDiffs()
        self.sources = Sources(database, Folders(home, known_toolsets))
        self.publications = 0
        """Counts the edits, pushes and refreshes on this replica, so that a copy of settings can follow."""
        self._database = database
        self._metrics = metrics
        self._clock = clock
        self._versions: LRUCache[tuple[str, str], Version] = LRUCache(256)
        self._faults: dict[str, str] = {}
        """What was last logged of each profile with broken files, which may be read every second."""

    async def version(self, profile: str, version_id: str) -> Version:
        version = self._versions.get((profile, version_id))
        if version is None:
            version = await self._database.read(lambda tx: profiles.get_version(tx, profile, version_id))
            self._versions[profile, version_id] = version
            self._metrics.add_profile(profile)
        return version

    async def in_force(self, pinned_version: Version, head: Head) -> Version:
        """Return the version whose addresses, permissions and budgets apply: the newest, or a canary."""
        if (name := head.settings_of(pinned_version.id)) == pinned_version.id:
            return pinned_version
        return await self.version(pinned_version.profile, name)

    async def publish(self, change: Callable[[Tx], T]) -> T:
        """Run the transaction of an edit, a push or a refresh, and have copies of settings read again."""
        result = await self._database.write(change)
        self.publications += 1
        return result

    async def read(self, profile: str) -> Version:
        """Return the version that the profile's source gives now, without storing it."""
        return (await self.sources.read(profile, chosen=True)).version

    async def standing(self, profile: str) -> Standing:
        """Return the profile as a new session finds it. With `publish = "auto"`, publish edits first."""
        found = await self._database.read(lambda tx: profiles.standing(tx, profile))
        if found is None:
            return await self._publish(await self.sources.read(profile), None)
        current = await self.version(profile, found.head.current_version)
        if found.pushed or found.retired or current.config.publish != "auto":
            await self.sources.edits.look_once(profile, found.head)
            return found
        try:
            reading = await self.sources.read(profile)
        except (BrokenProfile, NotFound) as problem:
            why: str | None = problem.detail
        else:
            is_known = reading.version.id == found.head.files_version and not reading.is_unrecorded
            if is_known or (why := await self._half_saved(reading, current)) is None:
                self._faults.pop(profile, None)
                return found if is_known else await self._publish(reading, found)
        self._log_once(logging.WARNING, profile, f"keeps version {found.head.default_version}: {why}")
        return found

    async def head(self, profile: str) -> Head:
        return (await self.standing(profile)).head

    async def default(self, profile: str, tenant: str | None = None, *, or_retired: bool = False) -> Version:
        """Return the default version with the newest settings, if the tenant may use the profile."""
        found = await self.standing(profile)
        version = await self.version(profile, found.head.current_version)
        if tenant is not None:
            check_tenant(version, tenant)
        if found.retired and not or_retired:
            raise Problem(
                404, "profile_retired", f"The profile {profile!r} is retired, so it starts nothing new."
            )
        return version

    async def standings(self) -> dict[str, Standing]:
        """Return every usable profile in name order, whether the folders or the database know it."""
        names = {
            *await asyncio.to_thread(self.sources.folders.names),
            *await self._database.read(profiles.heads),
        }
        found = {}
        for name in sorted(names):
            try:
                found[name] = await self.standing(name)
            except (BrokenProfile, NotFound) as problem:
                self._log_once(logging.ERROR, name, f"cannot be used: {problem.detail}")
        return found

    async def defaults(self) -> list[Version]:
        """Return the default version of each profile that takes new sessions."""
        return [
            await self.version(name, found.head.current_version)
            for name, found in (await self.standings()).items()
            if not found.retired
        ]

    def _log_once(self, level: int, profile: str, fault: str) -> None:
        if self._faults.get(profile) != fault:
            self._faults[profile] = fault
            logger.log(level, "profile %s %s", profile, fault)

    async def _half_saved(self, reading: Reading, current: Version) -> str | None:
        before = ProfileFiles(current.config, "", {}, ())
        if reading.stored is not None:
            before = await self.sources.stored_files(current.profile)
        why = half_saved(before, reading.files)
        return why and f"{why}, as during a save. If that is meant, refresh the profile."

    async def _publish(self, reading: Reading, found: Standing | None) -> Standing:
        version = reading.version

        def publish(tx: Tx) -> Standing:
            newest_epoch = epochs.lock(tx)
            now = profiles.standing(tx, version.profile)
            # A refresh, a push or another session may have published while these files were being read.
            if now is not None and (now != found or self.sources.is_outdated(tx, reading)):
                return now
            self.sources.record(tx, reading)
            if now is not None and now.head.files_version == version.id:
                return now
            return Standing(
                publishing.publish_edit(tx, now.head if now else None, version, newest_epoch, self._clock())
            )

        return await self.publish(publish)


def admits(version: Version, tenant: str) -> bool:
    return version.config.tenants is None or tenant in version.config.tenants


def check_tenant(version: Version, tenant: str) -> None:
    """Refuse a tenant that the profile leaves out, as if the profile did not exist."""
    if not admits(version, tenant):
        raise NotFound("profile", version.profile)
