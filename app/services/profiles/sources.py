"""Finds a profile's one source, its folder or its last push, and what version that gives."""

import asyncio
import logging
import time
from collections.abc import Sequence

from app.errors import NotFound
from app.services import prompt
from app.services.profiles.files.starter import is_starter
from app.services.profiles.folders import FolderContent, Folders, is_stale
from app.store import profiles, skills, sources
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Value
from app.values.profile import ProfileFiles, Skill, Version
from app.values.sources import Origin, Source

logger = logging.getLogger(__name__)


class Reading(Value):
    """The result of reading a profile's source."""

    version: Version
    files: ProfileFiles
    stored: Source | None
    """The source that the database had when this was read."""
    folder_digest: str | None
    """The digest of the files if they came from this machine's folder, and otherwise None."""
    read_at: float

    @property
    def is_unrecorded(self) -> bool:
        """Whether the folder holds files that other replicas do not know of."""
        return self.folder_digest not in (None, self.stored and self.stored.digest)


class Sources:
    def __init__(self, database: Database, folders: Folders) -> None:
        self.folders = folders
        self.serving_since: float | None = None
        self._database = database
        self._warned_of: dict[str, str] = {}

    async def read(self, profile: str, *, chosen: bool = False) -> Reading:
        """Read the profile's source, with the skills that an admin installed. Nothing is stored.

        If another machine published the files, a command reads its own folder only when `chosen` is set.
        """
        read_at = time.time()
        stored, installed = await self._database.read(
            lambda tx: (sources.current(tx, profile), skills.installed(tx, profile))
        )
        files, digest = await self._files(profile, stored, chosen=chosen)
        return Reading(_version(profile, files, installed), files, stored, digest, read_at)

    async def version_of(self, profile: str, files: ProfileFiles) -> Version:
        return _version(profile, files, await self._database.read(lambda tx: skills.installed(tx, profile)))

    async def stored_files(self, profile: str) -> ProfileFiles:
        return await self._database.read(lambda tx: sources.files(tx, profile))

    def is_outdated(self, tx: Tx, reading: Reading) -> bool:
        return sources.current(tx, reading.version.profile) != reading.stored

    def record(self, tx: Tx, reading: Reading, origin: Origin) -> None:
        """Make the folder that was read the source, unless another was recorded meanwhile."""
        if reading.folder_digest is None or self.is_outdated(tx, reading):
            return
        source = Source(reading.folder_digest, origin, self.folders.id, reading.read_at)
        if reading.stored is not None and not reading.is_unrecorded:
            # The same files again must not make an edit on another machine look old.
            source = reading.stored.replace(origin=origin)
        if source != reading.stored:
            sources.replace(tx, reading.version.profile, source, reading.files)

    async def _files(
        self, profile: str, stored: Source | None, *, chosen: bool
    ) -> tuple[ProfileFiles, str | None]:
        if stored is not None:
            from_elsewhere = stored.folder != self.folders.id and self.serving_since is None
            if stored.origin is Origin.PUSH or (from_elsewhere and not chosen):
                return await self.stored_files(profile), None
        try:
            content = await asyncio.to_thread(self.folders.read, profile)
        except NotFound:
            if stored is None or self.serving_since is None:  # a command may have been given the wrong home
                raise
            why = "is not on this machine"
        else:
            if stored is None or not await self._is_stale(profile, stored, content):
                return content.files, content.digest
            why = (
                "is older than files that another machine published (`warmprefix use-folder` overrules that)"
            )
        warning = f"profiles/{profile} {why}, so the profile's last published files stand in for it."
        if self._warned_of.get(profile) != stored.digest:
            self._warned_of[profile] = stored.digest
            logger.warning("%s", warning)
        return (await self.stored_files(profile)).replace(warnings=(warning,)), None

    async def _is_stale(self, profile: str, stored: Source, content: FolderContent) -> bool:
        if stored.digest == content.digest:
            return False
        seen_before = await self._database.read(lambda tx: sources.ever_had(tx, profile, content.digest))
        if stored.folder == self.folders.id:
            return is_starter(content.files) and not seen_before
        if is_starter(content.files):
            return True
        written_at = await asyncio.to_thread(self.folders.written_at, profile)
        return is_stale(stored, written_at, self.serving_since, seen_before=seen_before)


def _version(profile: str, files: ProfileFiles, installed: Sequence[Skill]) -> Version:
    by_name = {skill.name: skill for skill in (*files.skills, *installed)}
    listed = tuple(by_name[name] for name in sorted(by_name))
    static = prompt.static_block(files.soul, files.context, listed)
    return profiles.version_of(profile, files.config, static, listed)
