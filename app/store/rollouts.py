"""Counts the sessions that a refresh covers. Each count is one query, and none takes a lock."""

from sqlalchemy import ColumnElement
from sqlalchemy.orm import aliased
from sqlmodel import and_, col, func, or_, select
from sqlmodel.sql.expression import Select

from app.store import dues
from app.store.comparison import CLOCK_SKEW
from app.store.orm import given
from app.store.tables import IS_OPEN, CallRow, EpochRow, SessionRow
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import Purpose
from app.values.epochs import Epoch
from app.values.rollouts import Cost

_PROMPTED = col(SessionRow.version).is_not(None)


class Scope(Value):
    """Sessions that an epoch sends to one version: its share, or those outside it that it returns."""

    profile: str
    session_id: str | None
    buckets: int
    """The size of the share."""
    by_lineage: bool
    holding: tuple[str, ...] = ()
    """If given, the scope is the sessions outside the share that have one of these versions."""


class Group(Value):
    """The covered sessions that are on one version."""

    sessions: int
    warm: int
    warm_tokens: int
    noted: tuple[tuple[str, int], ...] = ()
    """The versions that notes have told its warm sessions of, each with the number of those sessions."""


def _is_covered(scope: Scope) -> ColumnElement[bool]:
    """Return the condition that a session is in the scope, is open and has a prompt."""
    chosen = col(SessionRow.lineage_bucket if scope.by_lineage else SessionRow.bucket) < scope.buckets
    if scope.holding:
        held = (col(each).in_(scope.holding) for each in (SessionRow.version, SessionRow.noted))
        chosen = and_(~chosen, or_(*held))
    within = and_(SessionRow.profile == scope.profile, chosen)
    return and_(within if scope.session_id is None else SessionRow.id == scope.session_id, _PROMPTED, IS_OPEN)


def census(tx: Tx, scope: Scope, warm_since: float) -> dict[str, Group]:
    """Count the covered sessions by the version of their prompt."""
    warm = col(SessionRow.touched_at) >= warm_since
    versions = col(SessionRow.version), col(SessionRow.noted)
    figures = func.count(), func.count().filter(warm), func.sum(SessionRow.tokens).filter(warm)
    query: Select[str, str | None, int, int, int | None] = Select(*versions, *figures)
    groups: dict[str, Group] = {}
    rows = tx.orm.all(query.where(_is_covered(scope)).group_by(*versions))
    for version, noted, count, warm_count, tokens in rows:
        so_far = groups.get(version, Group(0, 0, 0))
        groups[version] = Group(
            so_far.sessions + count,
            so_far.warm + warm_count,
            so_far.warm_tokens + int(tokens or 0),
            so_far.noted if noted is None else (*so_far.noted, (noted, warm_count)),
        )
    return groups


def warm_sizes(tx: Tx, scope: Scope, version: str, warm_since: float, sample: int) -> dict[str, int]:
    """Return the size of the last prompt of each session, for a sample of a version's warm sessions."""
    query = select(SessionRow.id, SessionRow.tokens).filter_by(version=version)
    query = query.where(_is_covered(scope), col(SessionRow.touched_at) >= warm_since)
    rows = tx.orm.all(query.order_by(col(SessionRow.bucket)).limit(sample))
    return {session_id: tokens or 0 for session_id, tokens in rows}


def recent_calls(tx: Tx, scope: Scope, warm_since: float, since: float, sample: int) -> list[list[float]]:
    """Return the times of each session's calls, in order, for a sample of the warm sessions."""
    warm = select(SessionRow.id).where(_is_covered(scope), col(SessionRow.touched_at) >= warm_since)
    sampled = col(CallRow.session_id).in_(warm.order_by(col(SessionRow.bucket)).limit(sample))
    at = col(CallRow.at) + 0  # go by the index of sessions, not that of times
    times: dict[str | None, list[float]] = {}
    for session_id, time in tx.orm.all(
        select(CallRow.session_id, at).where(sampled, at >= since).order_by(at)
    ):
        times.setdefault(session_id, []).append(time)
    return list(times.values())


def answered(tx: Tx, profile: str) -> set[str]:
    """Return the versions that have answered turns, in a profile that was never refreshed as a whole.

    A session that was refreshed on its own counts for the version that it had before.
    """
    before = select(EpochRow.previous_version).where(EpochRow.scope == SessionRow.id)
    version = func.coalesce(
        before.order_by(col(EpochRow.number)).limit(1).scalar_subquery(), SessionRow.version
    )
    turned, warmed = (
        select(CallRow.id).filter_by(session_id=SessionRow.id, purpose=purpose.value).exists()
        for purpose in (Purpose.TURN, Purpose.WARM)
    )
    # A warming touches the cache too. A fork or an import has been answered without a call of its own.
    was_answered = and_(col(SessionRow.touched_at).is_not(None), or_(turned, ~warmed))
    query = select(version).select_from(SessionRow).filter_by(profile=profile, kind="native").distinct()
    return set(tx.orm.values(query.where(_PROMPTED, was_answered)))


def held(tx: Tx, profile: str) -> dict[str, int]:
    """Count the open sessions by the version that their model has, from a note or else from the prompt."""
    version = func.coalesce(SessionRow.noted, SessionRow.version)
    query = select(version, func.count()).where(SessionRow.profile == profile, _PROMPTED, IS_OPEN)
    return {str(name): count for name, count in tx.orm.all(query.group_by(version).order_by(version))}


def waiting(tx: Tx, epoch: Epoch) -> int:
    """Count the open sessions that are due the epoch, and that no later one sends to another version."""
    later = aliased(EpochRow)
    overtaking = select(later.number).where(
        later.number > epoch.number, dues.is_due(later), dues.target(later) != dues.target(EpochRow)
    )
    query = (
        select(func.count())
        .select_from(SessionRow)
        .filter_by(**given(profile=epoch.profile, id=epoch.session_id))
        .join(EpochRow, col(EpochRow.number) == epoch.number)
        .where(_PROMPTED, IS_OPEN, dues.is_due(EpochRow), ~overtaking.correlate_except(later).exists())
    )
    return tx.orm.first(query) or 0


def actual_cost(tx: Tx, epoch: Epoch) -> Cost:
    """Return the cost of the breaks on the calls with which sessions first sent the epoch's prompt."""
    earlier = aliased(CallRow)
    before = select(earlier.id).filter_by(
        session_id=CallRow.session_id, epoch=epoch.number, version=CallRow.version
    )
    versions = [epoch.version, epoch.returns_to] if epoch.withdrawn else [epoch.version]
    tokens, usd = col(CallRow.lost_tokens), col(CallRow.lost_usd)
    unpriced = func.count() - func.count().filter(usd.is_not(None) | (tokens == 0))
    [(unmeasured, all_tokens, unknown, all_usd)] = tx.orm.all(
        select(func.count() - func.count(tokens), func.sum(tokens), unpriced, func.sum(usd))
        .filter_by(profile=epoch.profile, epoch=epoch.number)
        .where(
            col(CallRow.version).in_(versions),
            CallRow.at >= epoch.created_at - CLOCK_SKEW,
            col(CallRow.cause).in_(["system_prompt_rebuild", "model_switch", "settings_change"]),
            ~before.where(earlier.id < CallRow.id, col(earlier.prefix).is_not(None)).exists(),
        )
    )
    return Cost(None if unmeasured else int(all_tokens or 0), None if unknown else all_usd or 0.0)


def overdue(tx: Tx, *, active_since: float, grace: float, default_deadline: float) -> dict[str, int]:
    """Count, by profile, the sessions that lack an epoch and took a turn `grace` after it was due.

    An epoch without a deadline is due `default_deadline` after it was recorded.
    """
    late = (
        func.coalesce(EpochRow.due_at, EpochRow.created_at + default_deadline) + grace < SessionRow.updated_at
    )
    lacks = select(EpochRow.number).where(late, dues.is_due(EpochRow)).exists()
    query = select(SessionRow.profile, func.count()).group_by(SessionRow.profile)
    return dict(tx.orm.all(query.where(SessionRow.updated_at >= active_since, IS_OPEN, _PROMPTED, lacks)))


def open_sessions(tx: Tx, profile: str) -> dict[str | None, int]:
    """Count the open sessions by version. Those that have no prompt yet are under None."""
    query = select(SessionRow.version, func.count()).where(SessionRow.profile == profile, IS_OPEN)
    return dict(tx.orm.all(query.group_by(SessionRow.version)))
