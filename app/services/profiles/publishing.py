"""Moves a profile's head for an edit, a refresh or a rollback. Callers hold the epoch counter's lock."""

from app.services.profiles import settings
from app.store import profiles, spending
from app.store.tx import Tx
from app.values.epochs import Candidate, Epoch, Head
from app.values.profile import Budget, ProfileConfig, Version


def rollback_holds(tx: Tx, head: Head, files: Version) -> bool:
    """Return whether a rollback or a refresh by name has overruled these files.

    That lasts until they change in what the model sees.
    """
    if head.candidate or head.files_version == head.default_version:
        return False
    if files.id in (head.default_version, *head.trials):
        return False
    then = profiles.find_version(tx, files.profile, head.files_version)
    return then is not None and settings.same_to_the_model(then, files)


def publish_edit(tx: Tx, head: Head | None, files: Version, newest_epoch: int, now: float) -> Head:
    """Make the files the default. During a canary or while a rollback holds, take only their settings."""
    profiles.put_version(tx, files, now)
    if head is not None and (head.candidate or rollback_holds(tx, head, files)):
        new = _with_settings_of(tx, head.replace(trials=()), files, now)
    else:
        new = Head(files.id, newest_epoch, files.id, stable_version=head.stable_version if head else None)
    _set_head(tx, files.profile, new)
    return new


def publish_epoch(tx: Tx, epoch: Epoch, version: Version, in_force: Version, *, from_files: bool) -> None:
    """Move the head as the epoch says. `in_force` has the settings that go with its version."""
    now = epoch.created_at
    for each in (version, in_force):
        profiles.put_version(tx, each, now)
    standing = profiles.standing(tx, epoch.profile)
    head = standing.head if standing else Head(version.id, epoch.number, version.id)

    if epoch.session_id is not None:
        if from_files and version.id not in (head.default_version, *head.trials):
            head = head.replace(trials=(*head.trials, version.id))
        _set_head(tx, epoch.profile, head)
        return

    was_auto = profiles.get_version(tx, epoch.profile, head.current_version).config.publish == "auto"
    head = head.replace(
        files_version=version.id if from_files else head.files_version,
        trials=tuple(trial for trial in head.trials if trial not in epoch.withdrawn),
        candidate=None,
    )
    if epoch.share == 100:
        head = _with_stable(head, version, in_force).replace(default_epoch=epoch.number, trials=())
    else:
        stable = profiles.get_version(tx, epoch.profile, epoch.returns_to)
        kept = combined(tx, stable, profiles.get_version(tx, epoch.profile, head.current_version))
        profiles.put_version(tx, kept, now)
        head = _with_stable(head, stable, kept)
        if version.id != stable.id:
            twins = twins_of(tx, version, stable.id)
            head = head.replace(
                candidate=Candidate(
                    version.id,
                    epoch.percent,
                    epoch.number,
                    epoch.first_epoch,
                    in_force.id,
                    twins,
                    epoch.by_lineage,
                )
            )
        if from_files and was_auto and standing and not standing.pushed:
            head = _with_settings_of(tx, head, version, now)
    _set_head(tx, epoch.profile, head)


def combined(tx: Tx, old: Version, newest: Version) -> Version:
    """Return `old` with the newest settings that the model does not see. Nothing is stored."""
    since = []
    if settings.removed_servers(old.config, newest.config):
        since = [each.config for each in profiles.versions_since(tx, old.profile, old.id)]
    return _with_config(old, settings.rolled_back(old.config, newest.config, since))


def twins_of(tx: Tx, version: Version, stable: str) -> tuple[str, ...]:
    """Return the recent versions that the model cannot tell from this one, unless stable is such a one."""
    recent = profiles.versions_since(tx, version.profile, version.id, stable)
    twins = [
        each.id for each in recent if each.id != version.id and settings.same_to_the_model(each, version)
    ]
    return () if stable in twins else tuple(twins)


def unrefreshed_edit(tx: Tx, profile: str, head: Head) -> str | None:
    """Return the version that new sessions get, if it is an edit that the model can tell from stable."""
    if head.stable_version is None or head.stable_version == head.default_version:
        return None
    stable = profiles.get_version(tx, profile, head.stable_version)
    default = profiles.get_version(tx, profile, head.default_version)
    return None if settings.same_to_the_model(stable, default) else default.id


def _set_head(tx: Tx, profile: str, new: Head) -> None:
    def budgets(head: Head) -> set[Budget]:
        canary = [head.candidate.settings_version] if head.candidate else []
        in_force = (head.current_version, *head.trials, *canary)
        return {profiles.get_version(tx, profile, name).config.budget for name in in_force}

    if (old := profiles.head(tx, profile)) and budgets(old) != budgets(new):
        spending.note_budget_change(tx)
    profiles.set_head(tx, profile, new)


def _with_stable(head: Head, stable: Version, in_force: Version) -> Head:
    settings_version = None if in_force.id == stable.id else in_force.id
    return head.replace(
        stable_version=stable.id, default_version=stable.id, settings_version=settings_version
    )


def _with_config(version: Version, config: ProfileConfig) -> Version:
    if config == version.config:
        return version
    return profiles.version_of(version.profile, config, version.static, version.skills, listed=False)


def _with_settings_of(tx: Tx, head: Head, files: Version, now: float) -> Head:
    """Give the default and the candidate what was edited in the files, short of what the model sees.

    Taking the files' other settings too would let a canary's own, such as an address, out of its share.
    """
    before = profiles.get_version(tx, files.profile, head.files_version)

    def follow(name: str) -> str:
        version, in_force = (
            profiles.get_version(tx, files.profile, each) for each in (name, head.settings_of(name))
        )
        old, new = (combined(tx, version, each).config for each in (before, files))
        followed = _with_config(version, settings.edited(in_force.config, old, new))
        profiles.put_version(tx, followed, now)
        return followed.id

    candidate = head.candidate and head.candidate.replace(settings_version=follow(head.candidate.version))
    return head.replace(
        files_version=files.id, settings_version=follow(head.default_version), candidate=candidate
    )
