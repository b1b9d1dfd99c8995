"""Finds the version that a refresh is to roll out, and the settings that go with it. Nothing is stored."""

from contextlib import suppress

from app.errors import BrokenProfile, NotFound
from app.services.core import Core
from app.services.profiles import publishing
from app.services.profiles.sources import Reading
from app.services.refresh import checks
from app.store import profiles
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Head
from app.values.profile import Version

_ROLLBACK_STANDS = "The files are as they were at a rollback, so that rollback stands for this session."


class Choice(Value):
    version: Version
    settings: Version
    """The version whose addresses, permissions and budgets go with it."""
    reading: Reading | None = None
    """The profile's files, if they are what was chosen."""
    warnings: tuple[str, ...] = ()


async def choose(core: Core, profile: str, name: str | None, *, one_session: bool = False) -> Choice:
    """Choose the named version, or else the profile's files. A name works even while those are broken."""
    # Not `Profiles.head`, which would publish an edit.
    head = await core.database.read(lambda tx: profiles.head(tx, profile))
    if name is None:
        reading = await core.profiles.sources.read(profile, chosen=True)
        if head is None:
            return _of_files(reading)
        current = await core.profiles.version(profile, head.current_version)
        checks.check_not_emptied(profile, current.config, reading.files)
        if one_session and await core.database.read(
            lambda tx: publishing.rollback_holds(tx, head, reading.version)
        ):
            default = await core.profiles.version(profile, head.default_version)
            return Choice(default, current, warnings=(_ROLLBACK_STANDS,))
        return _of_files(reading)

    with suppress(BrokenProfile, NotFound):
        if (reading := await core.profiles.sources.read(profile)).version.id == name:
            return _of_files(reading)
    version = await core.profiles.version(profile, name)
    return Choice(version, await core.database.read(lambda tx: settings_for(tx, head, version)))


def settings_for(tx: Tx, head: Head | None, version: Version) -> Version:
    """Return a published version with the settings that are in force for it, short of what the model sees."""
    if head is None:
        return version
    in_force = profiles.get_version(tx, version.profile, head.settings_of(version.id))
    return publishing.combined(tx, version, in_force)


def _of_files(reading: Reading) -> Choice:
    return Choice(reading.version, reading.version, reading, reading.files.warnings)
