"""The conditions under which a row of `epochs` moves a row of `sessions`.

They say in SQL, for counting, what `services.profiles.epochs.dues` decides for one session. Each takes
`EpochRow` or an alias of it.
"""

from typing import Any

from sqlalchemy import ColumnElement
from sqlalchemy.orm import aliased
from sqlmodel import and_, case, col, or_, select

from app.store.tables import EpochRow, SessionRow


def in_share(epoch: type[EpochRow]) -> ColumnElement[bool]:
    return and_(col(epoch.rolls_back).is_(None), SessionRow.bucket + 0.5 < epoch.percent * 100)


def is_due(epoch: type[EpochRow]) -> ColumnElement[bool]:
    """Return the condition that the session lacks the epoch, and is still to be moved by it."""
    return and_(
        col(epoch.scope).in_([SessionRow.id, "/" + SessionRow.profile]),
        epoch.number > SessionRow.epoch,
        epoch.mode != "new_sessions",
        or_(_withdraws(epoch, SessionRow.version), _withdraws(epoch, SessionRow.noted), _gives(epoch)),
    )


def target(epoch: type[EpochRow]) -> ColumnElement[Any]:
    """Return the version to which an epoch that is due sends the session."""
    return case(
        (col(epoch.rolls_back).is_not(None) | _gives(epoch), epoch.version), else_=epoch.previous_version
    )


def _gives(epoch: type[EpochRow]) -> ColumnElement[bool]:
    """Return the condition that the session is in the share, and no later epoch has withdrawn the version."""
    later = aliased(EpochRow)
    withdrawing = select(later.number).where(
        later.scope == "/" + SessionRow.profile, later.number > epoch.number, _withdraws(later, epoch.version)
    )
    return and_(in_share(epoch), ~withdrawing.correlate_except(later).exists())


def _withdraws(epoch: type[EpochRow], version: str | None) -> ColumnElement[bool]:
    return and_(col(epoch.withdrawn).contains(version), ~and_(in_share(epoch), epoch.version == version))
