"""Which version a refresh replaces: one that sessions have, and never a draft that was only read."""

from collections import Counter

from app.store import epochs, rollouts
from app.store.tx import Tx
from app.values.epochs import Head, Mode

_LATELY = 7 * 86_400
"""Few sessions are ever ended, so those that have been quiet for longer than this only break a tie."""


def previous_version(tx: Tx, profile: str, session_id: str | None, head: Head, new: str, now: float) -> str:
    last = epochs.last_for_all(tx, profile) if session_id is None else None
    held = rollouts.versions_held(tx, profile, session_id, now - _LATELY, last.number if last else 0)
    had = dict.fromkeys(each.version for each in held)

    # A session that is due to move before it says another word counts for the version that others moved to.
    due = last and last.mode is not Mode.NEW_SESSIONS and last.due_at is not None and last.due_at <= now
    heading = last.version if last and due and last.version in had and last.version != new else None
    lately, ever = Counter[str](), Counter[str]()
    for each in held:
        version = heading if heading and each.behind else each.version
        lately[version] += each.lately
        ever[version] += each.open

    if others := [version for version, count in ever.items() if count and version != new]:
        # A canary is what a return to the default replaces, and never what a newer version falls back on.
        returning = new == head.default_version
        return max(others, key=lambda each: ((each in head.trials) == returning, lately[each], ever[each]))
    if session_id is not None and held:
        return new
    if head.default_version in had or (last and last.version == head.default_version):
        return head.default_version
    return next(reversed(had), last.version if last else head.default_version)
