"""Decides which epochs cover a session, and when they apply. Pure functions."""

from collections.abc import Sequence
from itertools import takewhile

from app.values.base import Value
from app.values.epochs import BUCKETS, Candidate, Epoch, Head, Mode, bucket
from app.values.parity import Timing
from app.values.sessions import Session


class Pending(Value):
    """All of a session's unapplied epochs, folded into one."""

    epoch: int
    version: str
    due_at: float | None
    urgent: bool
    newest_append: int
    """The newest epoch in mode `append`, or 0."""
    last_epoch: int
    """The epoch to record as applied: `epoch`, or a later one that withdrew `version` before it came back."""
    needs_rebuild: bool
    """False if the session has the version already, and no epoch asks it to read memory again."""


def bucket_of(tenant: str, user: str | None, lineage: str) -> int:
    """Draw a session's bucket: by its user if it has one, so that one person meets one prompt."""
    return bucket(f"{tenant}\n{user}" if user else lineage)


def cohort_size(percent: float) -> int:
    """Return how many hash buckets a canary covers. They are the first ones, so a wider canary keeps them."""
    return round(percent * BUCKETS / 100)


def _in_share(canary: Epoch | Candidate, session: Session) -> bool:
    place = bucket(session.lineage) if canary.by_lineage else session.bucket
    return place < cohort_size(canary.share if isinstance(canary, Epoch) else canary.percent)


def dues(epochs: Sequence[Epoch], session: Session) -> list[Epoch]:
    """Return the epochs that move a session, oldest first, each with the version that it sends it to.

    An epoch gives its version to its share. A session that has a version which it withdraws returns to
    stable, and one that was only due that version forgets it. `store/dues.py` says the same in SQL.
    """
    state = session.state
    in_share: list[Epoch] = []
    returns: list[Epoch] = []
    for epoch in epochs:
        inside = _in_share(epoch, session)
        withdrawn = [version for version in epoch.withdrawn if not (inside and version == epoch.version)]
        noted = state.newest_note if state.noted_epoch < epoch.number else None
        # Nobody returns to a version that has been withdrawn in its turn.
        returns = [
            due.replace(version=epoch.returns_to) if due.version in epoch.withdrawn else due
            for due in returns
        ]
        if epoch.mode is Mode.NEW_SESSIONS:  # it corrects no note, so the prompt must still follow one
            in_share = [
                due
                for due in in_share
                if due.version not in withdrawn or (due.version == noted and due.number <= state.noted_epoch)
            ]
            continue
        in_share = [due for due in in_share if due.version not in withdrawn]
        returned_by_note = withdrawn and not inside and state.noted_epoch == epoch.number
        if state.version in withdrawn or noted in withdrawn or returned_by_note:
            returns.append(epoch.replace(version=epoch.returns_to))
        if inside:
            in_share.append(epoch)
    return sorted(returns + in_share, key=lambda due: due.number)


def pending(epochs: Sequence[Epoch], session: Session) -> Pending | None:
    """Combine a session's dues: the newest version at the earliest time, so none delays an urgent one."""
    if not (due := dues(epochs, session)):
        return None
    state, version = session.state, due[-1].version
    withdrawals = [e.number for e in epochs if version in e.withdrawn and e.mode is not Mode.NEW_SESSIONS]
    has_it = state.version == version and state.newest_note in (None, version)
    return Pending(
        epoch=due[-1].number,
        version=version,
        due_at=min((epoch.due_at for epoch in due if epoch.due_at is not None), default=None),
        urgent=any(epoch.mode is Mode.NEXT_TURN for epoch in due),
        newest_append=max((epoch.number for epoch in due if epoch.mode is Mode.APPEND), default=0),
        last_epoch=max([due[-1].number, *withdrawals]),
        needs_rebuild=not (has_it and all(epoch.spares_holders for epoch in due)),
    )


def taken(due: Sequence[Epoch], after: int, last: int) -> list[int]:
    """Return the epochs that a session got by moving from `after` to `last`, less those overtaken."""
    passed = [epoch for epoch in reversed(due) if after < epoch.number <= last]
    return [epoch.number for epoch in takewhile(lambda epoch: epoch.version == passed[0].version, passed)]


def first_version(head: Head, since_default: Sequence[Epoch], session: Session) -> str:
    """Return the version of a session's first prompt: that of its share, unless it was refreshed alone."""
    usual = version = head.default_version
    if head.candidate is not None and _in_share(head.candidate, session):
        usual = version = head.candidate.version
    for epoch in since_default:
        if epoch.session_id is not None:
            version = epoch.version
        elif _in_share(epoch, session) or version in epoch.withdrawn:
            version = usual
    return version


def timing(pending: Pending | None, now: float, *, free: bool) -> Timing | None:
    """Return how pending epochs apply at this boundary, if at all. `free` means the cache is lost anyway."""
    if pending is None:
        return None
    if pending.urgent:
        return Timing.FORCED
    if free:
        return Timing.WAITED
    return Timing.FORCED if pending.due_at is not None and pending.due_at <= now else None
