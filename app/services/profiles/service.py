"""Publishes a profile's files as versions, and looks versions up."""

import asyncio
import logging
from collections.abc import Collection, Hashable
from pathlib import Path

from app.errors import BrokenProfile, NotFound
from app.services import prompt
from app.services.profiles.diffs import PromptDiffs
from app.services.profiles.files import fingerprint, profile_names, read_profile
from app.services.runtime.lru import Lru
from app.services.runtime.metrics import Metrics
from app.store import epochs, profiles, skills
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock
from app.values.epochs import Head
from app.values.profile import ProfileFiles, Version

logger = logging.getLogger(__name__)


class Profiles:
    def __init__(
        self, home: Path, database: Database, metrics: Metrics, clock: Clock, known_toolsets: Collection[str]
    ) -> None:
        self.diffs = PromptDiffs()
        self._home = home
        self._database = database
        self._metrics = metrics
        self._clock = clock
        self._known_toolsets = known_toolsets
        self._versions: Lru[tuple[str, str], Version] = Lru(256)
        self._files: dict[str, tuple[Hashable, ProfileFiles]] = {}

    async def version(self, profile: str, version_id: str) -> Version:
        version = self._versions.get((profile, version_id))
        if version is None:
            version = await self._database.read(lambda tx: profiles.find_version(tx, profile, version_id))
            if version is None:
                raise NotFound("version", version_id)
            self._versions.put((profile, version_id), version)
            self._metrics.add_profile(profile)
        return version

    async def read(self, profile: str) -> Version:
        """What the files and the installed skills give now. Nothing is stored."""
        files = await asyncio.to_thread(self._read_files, profile)
        installed = await self._database.read(lambda tx: skills.installed(tx, profile))
        by_name = {skill.name: skill for skill in (*files.skills, *installed)}
        listed = tuple(by_name[name] for name in sorted(by_name))
        static = prompt.static_block(files.soul, files.context, listed)
        return profiles.version_of(profile, files.config, static, listed)

    def warnings(self, profile: str) -> tuple[str, ...]:
        """Of the files that `read` last found: those that it skipped, or whose encoding it had to guess."""
        return self._files[profile][1].warnings if profile in self._files else ()

    async def head(self, profile: str) -> Head:
        """The profile as a new session finds it: with `publish = "auto"`, edits are published first."""
        head = await self._database.read(lambda tx: profiles.head(tx, profile))
        if head is not None and (await self.version(profile, head.default_version)).config.publish != "auto":
            return head
        try:
            version = await self.read(profile)
        except (BrokenProfile, NotFound) as problem:
            if head is None:
                raise
            logger.warning("profile %s keeps version %s: %s", profile, head.default_version, problem.detail)
            return head
        if head is not None and head.files_version == version.id:
            return head

        def publish(tx: Tx) -> Head:
            new = Head(version.id, epochs.advance(tx, by=0), version.id)
            if (current := profiles.head(tx, profile)) != head and current is not None:
                return current  # a refresh or another session published while these files were being read
            profiles.put_version(tx, version, self._clock())
            profiles.set_head(tx, profile, new)
            return new

        return await self._database.write(publish)

    async def default(self, profile: str, tenant: str | None = None) -> Version:
        """The version for a new session outside any cohort. A tenant finds only profiles that it may use."""
        version = await self.version(profile, (await self.head(profile)).default_version)
        if tenant is not None and not admits(version, tenant):
            raise NotFound("profile", profile)
        return version

    async def defaults(self) -> list[Version]:
        """Every usable profile, whether it is known from the files or from the database."""
        names = {
            *await asyncio.to_thread(profile_names, self._home),
            *await self._database.read(profiles.heads),
        }
        found = []
        for name in sorted(names):
            try:
                found.append(await self.default(name))
            except (BrokenProfile, NotFound) as problem:
                logger.error("profile %s cannot be used: %s", name, problem.detail)
        return found

    async def history(self, profile: str) -> list[tuple[str, float]]:
        await self.head(profile)
        return await self._database.read(lambda tx: profiles.versions(tx, profile))

    def _read_files(self, profile: str) -> ProfileFiles:
        signature = fingerprint(self._home, profile)
        known = self._files.get(profile)
        if known is not None and signature is not None and known[0] == signature:
            return known[1]
        files = read_profile(self._home, profile, self._known_toolsets)
        if known is None or known[1].warnings != files.warnings:
            for warning in files.warnings:
                logger.warning("%s", warning)
        self._files[profile] = (signature, files)
        return files


def admits(version: Version, tenant: str) -> bool:
    return version.config.tenants is None or tenant in version.config.tenants
