"""Changes where a profile's files come from: a push, its folder again, or nowhere."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from app.errors import BrokenProfile, NotFound, Problem
from app.services.core import Core
from app.services.profiles import publishing
from app.services.profiles.files.layout import fold
from app.services.profiles.files.pushed import read_pushed
from app.services.profiles.folders import half_saved
from app.services.refresh import reach
from app.services.refresh.checks import check_fits, check_not_emptied
from app.store import epochs, profiles, sources
from app.store.tx import Tx
from app.values.profile import ProfileConfig, ProfileFiles
from app.values.rollouts import SourceOut
from app.values.sources import Source


class Pushes:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def push(self, profile: str, texts: Mapping[str, str]) -> SourceOut:
        """Make these files the profile's source. Unless it is new, no session sees them before a refresh."""
        files = await asyncio.to_thread(read_pushed, profile, texts, self._core.toolsets.named)
        before = await self._settings(profile)
        if "profile.toml" not in map(fold, texts):
            files = files.replace(config=before)
        check_not_emptied(profile, before, files)
        guards = (reach.extended, reach.unguarded, reach.changed_users)
        keys = [key for guard in guards for key in guard(before, files.config)]
        keys += reach.left_geography(before, files.config, self._core.targets)
        if keys and not self._core.settings.trust_pushes:
            raise Problem(
                403,
                "push_not_allowed",
                f"profile.toml: a push may not add or change {', '.join(keys)}. Leave profile.toml out, "
                "change it in the server's folder, or start the server with WARMPREFIX_TRUST_PUSHES=true.",
            )
        return await self._set_source(profile, files, None)

    async def use_folder(self, profile: str) -> SourceOut:
        folders = self._core.profiles.sources.folders
        content = await asyncio.to_thread(folders.read, profile)
        return await self._set_source(profile, content.files, folders.id)

    async def retire(self, profile: str) -> None:
        """Stop a profile from taking new sessions. Those that it has go on, and can be refreshed."""
        await self._core.profiles.head(profile)

        def retire(tx: Tx) -> None:
            epochs.lock(tx)
            profiles.set_retired(tx, profile, self._core.clock())

        await self._core.database.write(retire)

    async def _set_source(self, profile: str, files: ProfileFiles, folder: str | None) -> SourceOut:
        core = self._core
        version = await core.profiles.sources.version_of(profile, files)
        await check_fits(core.targets, version)

        def adopt(tx: Tx) -> None:
            newest_epoch = epochs.lock(tx)
            profiles.put_version(tx, version, core.clock())
            if profiles.head(tx, profile) is None:
                publishing.publish_edit(tx, None, version, newest_epoch, core.clock())
            given = Source(sources.digest_of(files), folder, sources.next_number(tx, profile))
            sources.replace(tx, profile, given, files)
            profiles.set_retired(tx, profile, None)

        await core.profiles.publish(adopt)
        warnings = files.warnings
        if core.targets.lacks_provider(files.config):
            warnings += (
                "The profile has no provider, and neither has the server, so the simulator answers.",
            )
        source: Literal["push", "folder"] = "push" if folder is None else "folder"
        return SourceOut(profile=profile, source=source, version=version.id, warnings=warnings)

    async def _settings(self, profile: str) -> ProfileConfig:
        """Return the source's settings, or those in force if it is broken, half saved or rolled back."""
        core, in_force = self._core, ProfileConfig()
        if head := await core.database.read(lambda tx: profiles.head(tx, profile)):
            in_force = (await core.profiles.version(profile, head.current_version)).config
        with suppress(BrokenProfile, NotFound):
            reading = await core.profiles.sources.read(profile)
            withdrawn = head is not None and await core.database.read(
                lambda tx: publishing.rollback_holds(tx, head, reading.version)
            )
            if not withdrawn and not half_saved(ProfileFiles(in_force, "", {}, ()), reading.files):
                return reading.files.config
        return in_force
