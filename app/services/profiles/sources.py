"""Finds a profile's one source, its folder or its last push, and what version that gives."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from app.errors import BrokenProfile, NotFound
from app.services import prompt
from app.services.profiles.edits import Edits
from app.services.profiles.files.starter import is_starter
from app.services.profiles.folders import Folders
from app.store import profiles, skills, sources
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Value
from app.values.profile import ProfileFiles, Skill, Version
from app.values.sources import Source

logger = logging.getLogger(__name__)

_STAND_IN = "so the profile's last published files stand in for it."
_OVERRULE = "To publish this folder, run `warmprefix use-folder {profile}` against this machine, and refresh."
_MISSING = f"profiles/{{profile}} is not on this machine, {_STAND_IN}"
_STARTER = f"profiles/{{profile}} holds only the starter files, {_STAND_IN} {_OVERRULE}"
_BEHIND = f"profiles/{{profile}} holds older files than {{folder}} published, {_STAND_IN} {_OVERRULE}"
_PUSHED = f"profiles/{{profile}} has been edited, but the profile's last push stands in for it. {_OVERRULE}"
_ELSEWHERE = (
    "profiles/{profile} was seen with newer files in {folder}, which this refresh leaves out. "
    "To roll those out, send the refresh to a replica that has them."
)


class Reading(Value):
    """The result of reading a profile's source."""

    version: Version
    files: ProfileFiles
    stored: Source | None
    """The source that the database had when this was read."""
    folder_digest: str | None
    """The digest of the files if they came from this machine's folder, and otherwise None."""

    @property
    def is_unrecorded(self) -> bool:
        """Whether the folder holds files that other replicas do not know of."""
        return self.folder_digest not in (None, self.stored and self.stored.digest)


class Sources:
    def __init__(self, database: Database, folders: Folders) -> None:
        self.folders = folders
        self.edits = Edits(database, folders)
        self._database = database
        self._warned_of: dict[str, str] = {}

    async def read(self, profile: str, *, chosen: bool = False) -> Reading:
        """Read the profile's source, with the skills that an admin installed. Nothing is published.

        `chosen` says that an operator asked for the files. Only then does a command read its own folder if
        another machine published last, and do the warnings name newer files that were passed over.
        """
        stored, installed = await self._database.read(
            lambda tx: (sources.current(tx, profile), skills.installed(tx, profile))
        )
        files, digest = await self._files(profile, stored, chosen=chosen)
        if chosen and stored is not None:
            files = files.replace(warnings=files.warnings + await self._passed_over(profile, stored, digest))
        return Reading(_version(profile, files, installed), files, stored, digest)

    async def version_of(self, profile: str, files: ProfileFiles) -> Version:
        return _version(profile, files, await self._database.read(lambda tx: skills.installed(tx, profile)))

    async def stored_files(self, profile: str) -> ProfileFiles:
        return await self._database.read(lambda tx: sources.files(tx, profile))

    def is_outdated(self, tx: Tx, reading: Reading) -> bool:
        return sources.current(tx, reading.version.profile) != reading.stored

    def record(self, tx: Tx, reading: Reading) -> None:
        """Make the folder that was read the source, unless another was recorded meanwhile."""
        profile, digest, stored = reading.version.profile, reading.folder_digest, reading.stored
        if digest is None or not reading.is_unrecorded or self.is_outdated(tx, reading):
            return
        # An edit keeps its place, so that one which appeared after it can still be published.
        seen = sources.newest(tx, profile, digest=digest)
        number = seen.number if seen and stored and seen.number > stored.number else None
        source = Source(digest, self.folders.id, number or sources.next_number(tx, profile))
        sources.replace(tx, profile, source, reading.files)

    async def _files(
        self, profile: str, stored: Source | None, *, chosen: bool
    ) -> tuple[ProfileFiles, str | None]:
        if stored is not None:
            from_elsewhere = stored.folder != self.folders.id and not self.edits.serving
            if stored.folder is None or (from_elsewhere and not chosen):
                return await self.stored_files(profile), None
        try:
            content = await self.edits.look(profile, stored)
        except NotFound:
            if stored is None or not self.edits.serving:  # a command may have been given the wrong home
                raise
            warning = _MISSING.format(profile=profile)
        else:
            if stored is None or await self.edits.counts(profile, stored, content):
                return content.files, content.digest
            text = _STARTER if is_starter(content.files) else _BEHIND
            warning = text.format(profile=profile, folder=stored.folder)
        if self._warned_of.get(profile) != stored.digest:
            self._warned_of[profile] = stored.digest
            logger.warning("%s", warning)
        return (await self.stored_files(profile)).replace(warnings=(warning,)), None

    async def _passed_over(self, profile: str, stored: Source, taken: str | None) -> tuple[str, ...]:
        """Warn of an edit that a refresh would leave out. `taken` is the folder's digest, if it counts."""
        if stored.folder is None:
            with suppress(BrokenProfile, NotFound):
                content = await self.edits.look(profile, stored)
                if content.digest != stored.digest and await self.edits.counts(profile, stored, content):
                    return (_PUSHED.format(profile=profile),)
        elif taken in (None, stored.digest):
            newest = await self._database.read(lambda tx: sources.newest(tx, profile))
            if newest is not None and newest.number > stored.number:
                return (_ELSEWHERE.format(profile=profile, folder=newest.folder),)
        return ()


def _version(profile: str, files: ProfileFiles, installed: Sequence[Skill]) -> Version:
    by_name = {skill.name: skill for skill in (*files.skills, *installed)}
    listed = tuple(by_name[name] for name in sorted(by_name))
    static = prompt.static_block(files.soul, files.context, listed)
    return profiles.version_of(profile, files.config, static, listed)
