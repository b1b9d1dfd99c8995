"""Moves a profile's head for an edit, a refresh or a rollback. Callers hold the epoch counter's lock."""

from app.services.profiles import settings
from app.store import profiles
from app.store.tx import Tx
from app.values.epochs import Epoch, Head
from app.values.profile import ProfileConfig, Version


def is_withdrawn(tx: Tx, head: Head, files: Version) -> bool:
    """Return whether the files still hold what a rollback took back."""
    if head.files_version == head.default_version or files.id in (head.default_version, *head.trials):
        return False
    if files.id == head.files_version:
        return True
    then = profiles.find_version(tx, files.profile, head.files_version)
    return then is not None and settings.same_to_the_model(then, files)


def publish_edit(tx: Tx, head: Head | None, files: Version, newest_epoch: int, now: float) -> Head:
    """Make the files the default for new sessions. While a rollback holds, take only their settings."""
    profiles.put_version(tx, files, now)
    if head is not None and is_withdrawn(tx, head, files):
        default = profiles.get_version(tx, files.profile, head.default_version)
        new = head.replace(files_version=files.id, settings_version=_store_merged(tx, default, files, now))
    else:
        new = Head(files.id, newest_epoch, files.id)
    profiles.set_head(tx, files.profile, new)
    return new


def publish_epoch(tx: Tx, epoch: Epoch, version: Version, files_version: str | None) -> None:
    """Move the head for a refresh. `files_version` is the source's version, or None if it is unreadable."""
    profiles.put_version(tx, version, epoch.created_at)
    head = profiles.head(tx, epoch.profile)
    if head is None:
        profiles.set_head(tx, epoch.profile, Head(version.id, epoch.number, version.id))
        return

    is_rollback = version.id not in (files_version, *head.trials)
    if epoch.session_id is None and epoch.percent == 100:
        new = Head(version.id, epoch.number, head.files_version)
        if files_version is not None and files_version in (version.id, *head.trials):
            new = new.replace(files_version=files_version)
        if is_rollback:
            newest = profiles.get_version(tx, epoch.profile, head.current_version)
            new = new.replace(settings_version=_store_merged(tx, version, newest, epoch.created_at))
    elif not is_rollback and version.id != head.default_version:
        new = head.replace(trials=tuple(dict.fromkeys((*head.trials, version.id))))
    elif epoch.session_id is None and files_version is not None and files_version in head.trials:
        new = head.replace(  # a canary is taken back from its cohort
            files_version=files_version,
            trials=tuple(trial for trial in head.trials if trial != files_version),
        )
    else:
        return
    profiles.set_head(tx, epoch.profile, new)


def settings_after_rollback(tx: Tx, old: Version, newest: Version) -> ProfileConfig:
    since = []
    if settings.removed_servers(old.config, newest.config):
        published = dict(profiles.versions(tx, old.profile))
        later = (name for name, at in published.items() if at >= published.get(old.id, 0))
        since = [profiles.get_version(tx, old.profile, name).config for name in later]
    return settings.rolled_back(old.config, newest.config, since)


def _store_merged(tx: Tx, old: Version, newest: Version, now: float) -> str | None:
    """Store `old` with the newest settings, and return that version's id, or None if nothing differs."""
    config = settings_after_rollback(tx, old, newest)
    if config == old.config:
        return None
    merged = profiles.version_of(old.profile, config, old.static, old.skills, listed=False)
    profiles.put_version(tx, merged, now)
    return merged.id
