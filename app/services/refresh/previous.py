"""Decides which version a refresh replaces: one that sessions have, and never a draft that was only read."""

from collections import Counter

from app.store import epochs, rollouts
from app.store.tx import Tx
from app.values.epochs import Epoch, Head, Mode

_RECENT_SECONDS = 7 * 86_400
"""Few sessions are ever ended, so those that have been quiet for longer than this only break a tie."""


def previous_version(tx: Tx, profile: str, session_id: str | None, head: Head, new: str, now: float) -> str:
    """Return the version other than `new` that most open sessions have, or else the last one in use."""
    last = epochs.last_for_all(tx, profile) if session_id is None else None
    since = now - _RECENT_SECONDS
    groups = rollouts.versions_held(tx, profile, session_id, since, last.number if last else 0)
    ever_held = list(dict.fromkeys(group.version for group in groups))

    # A session that must move before its next turn counts for the version that others have moved to.
    moving_to = None
    if last and _is_due(last, now) and last.version in ever_held and last.version != new:
        moving_to = last.version
    recent, still_open = Counter[str](), Counter[str]()
    for group in groups:
        version = moving_to if moving_to and group.behind else group.version
        recent[version] += group.lately
        still_open[version] += group.open

    if in_use := [version for version, count in still_open.items() if count and version != new]:
        canaries = [version for version in in_use if version in head.trials]
        stable = [version for version in in_use if version not in head.trials]
        # A return to the default replaces a canary. A newer version must not fall back on one.
        preferred = canaries if new == head.default_version else stable
        return max(preferred or in_use, key=lambda version: (recent[version], still_open[version]))
    if session_id is not None and groups:  # the one session has `new` already
        return new
    if head.default_version in ever_held or (last and last.version == head.default_version):
        return head.default_version
    if ever_held:
        return ever_held[-1]
    return last.version if last else head.default_version


def _is_due(epoch: Epoch, now: float) -> bool:
    return epoch.mode is not Mode.NEW_SESSIONS and epoch.due_at is not None and epoch.due_at <= now
