"""The conditions under which a row of `epochs` moves a row of `sessions`.

They say in SQL, for counting, what `services.profiles.epochs.dues` decides for one session. Each takes
`EpochRow` or an alias of it.
"""

from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import and_, case, col, or_

from app.store.tables import EpochRow, SessionRow


def gives(epoch: type[EpochRow]) -> ColumnElement[bool]:
    """Return the condition that the epoch gives the session its version, and no later one withdraws it."""
    return _in_share(epoch, col(epoch.standing_percent))


def is_due(epoch: type[EpochRow]) -> ColumnElement[bool]:
    """Return the condition that the session lacks the epoch, and is still to be moved by it."""
    return and_(
        col(epoch.scope).in_([SessionRow.id, "/" + SessionRow.profile]),
        epoch.number > SessionRow.epoch,
        epoch.mode != "new_sessions",
        or_(_withdraws(epoch, SessionRow.version), _withdraws(epoch, SessionRow.noted), gives(epoch)),
    )


def target(epoch: type[EpochRow]) -> ColumnElement[Any]:
    """Return the version to which an epoch that is due sends the session."""
    return case((gives(epoch), epoch.version), else_=epoch.returns_to)


def _withdraws(epoch: type[EpochRow], version: str | None) -> ColumnElement[bool]:
    keeps = and_(epoch.version == version, _in_share(epoch, col(epoch.percent)))
    return and_(col(epoch.withdrawn).contains(version), ~keeps)


def _in_share(epoch: type[EpochRow], percent: Any) -> ColumnElement[bool]:
    bucket = case((col(epoch.by_lineage) == 1, SessionRow.lineage_bucket), else_=SessionRow.bucket)
    inside: ColumnElement[bool] = bucket + 0.5 < percent * 100
    return inside
