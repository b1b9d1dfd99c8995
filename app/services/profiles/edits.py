"""Tells an edit in this machine's folders from an old copy, by the order in which files appeared."""

import asyncio
from contextlib import suppress

from app.errors import BrokenProfile, NotFound
from app.services.profiles.files.starter import is_starter
from app.services.profiles.folders import FolderContent, Folders, half_saved
from app.store import epochs, sources
from app.store.database import Database
from app.store.tx import Tx
from app.values.epochs import Head
from app.values.sources import Source


def is_ahead(current: Source, found: Source | None, before: Source | None, *, starter: bool) -> bool:
    """Return whether a folder's files are an edit that is newer than the profile's current source.

    `found` is the record of those files, if the profile has one, and `before` that of the files that the
    same folder held earlier. A folder that went back was reverted, whereas one that went forward to files
    that are still old is only catching up.
    """
    if found is None:
        return not starter
    went_back = before is not None and before.digest != found.digest and found.number <= before.number
    return went_back or found.number > current.number


class Edits:
    def __init__(self, database: Database, folders: Folders) -> None:
        self.serving = False
        """Whether this is a replica. A command does not live long enough to see its folder change."""
        self._database = database
        self._folders = folders
        self._held: dict[str, FolderContent] = {}
        """What each of this replica's folders held when it last looked."""
        self._looking = asyncio.Lock()
        self._looked_under: dict[str, Head] = {}

    async def look(self, profile: str, stored: Source | None) -> FolderContent:
        """Read the folder. A replica also records what has changed in it."""
        content = await asyncio.to_thread(self._folders.read, profile)
        if not self.serving or stored is None:
            return content
        held = self._held.get(profile)
        if content.digest == (held or stored).digest:
            self._held.setdefault(profile, content)
            return content
        async with self._looking:
            # Read again, because two readings that end out of order would look like a revert.
            content, held = await asyncio.to_thread(self._folders.read, profile), self._held.get(profile)
            if held and content.digest != stored.digest and half_saved(held.files, content.files):
                return content
            if held is None or held.digest != content.digest:
                await self._database.write(lambda tx: self._record(tx, profile, held, content))
                self._held[profile] = content
        return content

    async def look_once(self, profile: str, head: Head) -> None:
        """Read a folder that does not publish itself, once after each change of the profile's head.

        The replica then knows what the folder held, and can tell a later revert from an old copy.
        """
        if not self.serving or self._looked_under.get(profile) == head:
            return
        self._looked_under[profile] = head
        with suppress(BrokenProfile, NotFound):
            await self.look(profile, await self._database.read(lambda tx: sources.current(tx, profile)))

    async def counts(self, profile: str, stored: Source, content: FolderContent) -> bool:
        """Return whether the folder holds the source's files, or may replace them."""
        if content.digest == stored.digest:
            return True
        starter = is_starter(content.files)
        if stored.folder == self._folders.id and not starter:
            return True

        def decide(tx: Tx) -> bool:
            # A replica has recorded the changes that it saw. One that it did not see may be a fresh
            # container under the old hostname.
            before = None if self.serving else sources.newest(tx, profile, folder=self._folders.id)
            found = sources.newest(tx, profile, digest=content.digest)
            return is_ahead(stored, found, before, starter=starter)

        return await self._database.read(decide)

    def _record(self, tx: Tx, profile: str, held: FolderContent | None, content: FolderContent) -> None:
        """Put an edit ahead of the source, and take back the one that the folder no longer holds."""
        epochs.lock(tx)
        if (current := sources.current(tx, profile)) is None:
            return
        before = sources.newest(tx, profile, digest=held.digest) if held else None
        found = sources.newest(tx, profile, digest=content.digest)
        if before is not None and before.number > current.number:
            sources.put_seen(tx, profile, before.replace(number=current.number))
        if content.digest == current.digest or (found is not None and found.number > current.number):
            return
        if is_ahead(current, found, before, starter=is_starter(content.files)):
            seen = Source(content.digest, self._folders.id, sources.next_number(tx, profile))
            sources.put_seen(tx, profile, seen)
