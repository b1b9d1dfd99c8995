"""Decides from a profile's stable version and candidate what an epoch replaces, withdraws or restores."""

import json

from app.errors import Conflict
from app.services.profiles import publishing
from app.store import epochs, profiles, rollouts, sessions
from app.store.tx import Tx
from app.values.epochs import Epoch, Head
from app.values.profile import Version


def stable_version(tx: Tx, profile: str, head: Head, new: str) -> str | None:
    """Return the stable version as a refresh to `new` finds it, or None if it is unknown.

    Until a refresh has recorded it, it is the one other version that has answered turns. Failing that it is
    `new` itself if that has, since a draft that nobody has met is nothing to return to.
    """
    if head.stable_version is not None:
        return head.stable_version
    answered = rollouts.answered(tx, profile)
    found = answered - {new} or answered or {head.default_version}
    return found.pop() if len(found) == 1 else None


def refresh(tx: Tx, head: Head | None, epoch: Epoch, version: Version) -> Epoch:
    """Complete the epoch of a refresh with what it replaces and withdraws."""
    if head is None:
        return epoch
    if epoch.session_id is not None:
        state = sessions.get(tx, epoch.session_id, None).state
        return epoch.replace(previous_version=state.newest_note or state.version or head.default_version)

    stable, withdrawn = stable_version(tx, epoch.profile, head, epoch.version), _of_candidate(head)
    if epoch.percent < 100:
        if stable is None:
            known = ", ".join(sorted(rollouts.answered(tx, epoch.profile) - {epoch.version}))
            naming = json.dumps({"profile": epoch.profile, "version": "ver_...", "mode": "new_sessions"})
            raise Conflict(
                "stable_unknown",
                f"A canary needs a stable version, and several have answered turns: {known}. Name one with "
                f"POST /refresh {naming}, which moves no session. Then ask for the canary again.",
            )
        if version.id != stable:
            withdrawn = (*withdrawn, version.id, *publishing.twins_of(tx, version, stable))
    goes_on = head.candidate if head.candidate and head.candidate.version == epoch.version else None
    before = head.candidate and (head.candidate.version, head.candidate.percent)
    after = (version.id, epoch.percent) if epoch.percent < 100 and version.id != stable else None
    return epoch.replace(
        previous_version=stable,
        spares_holders=before != after,
        first_epoch=goes_on.first_epoch if goes_on else 0,
        by_lineage=goes_on is not None and goes_on.by_lineage,
        withdrawn=_without(withdrawn, stable, version.id if epoch.percent == 100 else None),
    )


def rollback(tx: Tx, head: Head, regretted: Epoch, epoch: Epoch) -> Epoch:
    """Complete the epoch of a rollback with what it withdraws, or refuse it."""
    if (problem := obstacle(tx, head, regretted)) is not None:
        raise problem
    withdrawn, percent = _of_candidate(head), 100.0
    if head.candidate is not None and head.candidate.first_epoch == regretted.first_epoch:
        percent = head.candidate.percent
        if epoch.version != head.stable_version:
            raise _cannot(
                f"version: a canary returns to the stable version, {head.stable_version}. Leave it out."
            )
    elif epoch.version == regretted.version:
        raise _cannot(f"version: epoch {regretted.number} rolled {epoch.version} out. Name another.")
    else:
        version = profiles.get_version(tx, epoch.profile, regretted.version)
        withdrawn = (version.id, *publishing.twins_of(tx, version, epoch.version), *withdrawn)
    return epoch.replace(
        previous_version=head.stable_version,
        percent=percent,
        rolls_back=regretted.first_epoch,
        spares_holders=True,
        withdrawn=_without(withdrawn, epoch.version),
    )


def obstacle(tx: Tx, head: Head, epoch: Epoch) -> Conflict | None:
    """Return why an epoch cannot be rolled back, unless it brought the candidate or the stable version."""
    number = epoch.number
    if epoch.session_id is not None:
        again = json.dumps({"session_id": epoch.session_id, "version": epoch.previous_version})
        return _cannot(f"Epoch {number} refreshed one session. To undo that, send POST /refresh {again}.")
    if epoch.rolls_back is not None:
        return _cannot(
            f"Epoch {number} is a rollback. To bring back what it withdrew, refresh to that version."
        )
    if (done := epochs.rollback_of(tx, epoch.first_epoch)) is not None:
        return Conflict("already_rolled_back", f"Epoch {done.number} has rolled epoch {number} back already.")

    open_ones = {head.candidate.first_epoch: head.candidate.epoch} if head.candidate else {}
    if head.stable_version and (making := epochs.making_stable(tx, epoch.profile, head.stable_version)):
        open_ones[making.first_epoch] = making.number
    if epoch.first_epoch in open_ones:
        return None
    others = " or ".join(map(str, open_ones.values()))
    return _cannot(
        f"Epoch {number} brought neither the present candidate nor the present stable version. "
        + (f"Roll back epoch {others}, or refresh" if others else "Refresh")
        + " to the version that you want."
    )


def unknown(epoch: Epoch) -> Conflict:
    return Conflict(
        "stable_unknown",
        f"The stable version before epoch {epoch.number} is unknown. Choose one from GET /profiles/"
        f'{epoch.profile}/versions, and send this request again with {{"version": "ver_..."}}.',
    )


def _cannot(detail: str) -> Conflict:
    return Conflict("cannot_roll_back", detail)


def _of_candidate(head: Head) -> tuple[str, ...]:
    return (head.candidate.version, *head.candidate.withdrawn_with) if head.candidate else ()


def _without(versions: tuple[str, ...], *kept: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(version for version in versions if version not in kept))
