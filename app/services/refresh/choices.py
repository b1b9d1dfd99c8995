"""Finds the version that a refresh is to roll out, and the settings that go with it. Nothing is stored."""

from contextlib import suppress

from app.errors import BrokenProfile, NotFound
from app.services.core import Core
from app.services.model_calls.targets import Targets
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
    reading: Reading | None = None
    """The profile's files, if they are what was chosen."""
    warnings: tuple[str, ...] = ()


async def choose(core: Core, profile: str, name: str | None, *, one_session: bool = False) -> Choice:
    """Choose the named version, or else the profile's files. A name works even while those are broken."""
    if name is None:
        # Not `Profiles.head`, which would publish an edit.
        head = await core.database.read(lambda tx: profiles.head(tx, profile))
        reading = await core.profiles.sources.read(profile, chosen=True)
        if head is None:
            return _of_files(reading)
        current = await core.profiles.version(profile, head.current_version)
        checks.check_not_emptied(profile, current.config, reading.files)
        if one_session and await core.database.read(
            lambda tx: publishing.rollback_holds(tx, head, reading.version)
        ):
            default = await core.profiles.version(profile, head.default_version)
            return Choice(default, warnings=(_ROLLBACK_STANDS,))
        return _of_files(reading)

    with suppress(BrokenProfile, NotFound):
        if (reading := await core.profiles.sources.read(profile)).version.id == name:
            return _of_files(reading)
    return Choice(await core.profiles.version(profile, name))


def settings_for(tx: Tx, targets: Targets, head: Head | None, choice: Choice) -> Version:
    """Return the chosen version with its addresses, guards and budgets: the files', or those in force."""
    version = choice.version
    if choice.reading or head is None:
        return version
    in_force = profiles.get_version(tx, version.profile, head.settings_of(version.id))
    restored = publishing.combined(tx, version, in_force)
    if version.id not in (head.default_version, head.candidate and head.candidate.version):
        # Sessions take the version's own model, which `restored` lacks if the two could not be combined.
        as_served = restored.config.model_copy(update={"model": version.config.model})
        checks.check_geography(targets, in_force.config, as_served)
    return restored


def _of_files(reading: Reading) -> Choice:
    return Choice(reading.version, reading, reading.files.warnings)
