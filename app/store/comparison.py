"""Sums the turns since an epoch by the version that the model had, for people and for a rollout's guard."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from sqlmodel import Double, Text, and_, case, cast, col, distinct, func, literal, null, or_, select

from app.store.calls import IS_WARMING, OF_A_TURN, turn_sums
from app.store.orm import as_value, given
from app.store.tables import CallRow, FailureRow, SessionRow, TurnRow
from app.store.tx import Row, Tx
from app.values.calls import Purpose
from app.values.epochs import Epoch, Mode
from app.values.guarded import CostBasis, UnitSums
from app.values.parity import Cause
from app.values.rollouts import VersionFigures
from app.values.usage import IDLE

CLOCK_SKEW = 60
"""Seconds by which replicas' clocks may differ."""
ANSWERED = ("completed", "requires_action")


def by_version(tx: Tx, epoch: Epoch) -> dict[str, VersionFigures]:
    """Return each version's figures, with the cost and the latency as they were paid and felt.

    A turn's cost includes its warming, and its latency leaves out the wait for that.
    """
    turn = _turns_since(epoch).c
    session = func.coalesce(turn.session_id, cast(turn.failure_id, Text))
    totals = sa.select(
        turn.version,
        func.count(distinct(session)).filter(turn.turns == 1).label("sessions"),
        func.count().filter(turn.turns == 1).label("turns"),
        func.count().filter(turn.failed == 1).label("failed_turns"),
        func.count(turn.score).label("scored_turns"),
        func.avg(turn.score).label("mean_score"),
        (_total(turn.cached_tokens) / func.nullif(_total(turn.reported_tokens), 0)).label("hit_rate"),
        case(
            (_total(turn.unpriced) == 0, _total(turn.cost_usd) / func.nullif(_total(turn.answered), 0))
        ).label("cost_per_turn_usd"),
    ).group_by(turn.version)

    timed = select(turn.version, turn.total_ms, func.count()).where(turn.total_ms.is_not(None))
    latencies: dict[str, dict[int, int]] = defaultdict(dict)
    for version, ms, turns in tx.orm.all(timed.group_by(turn.version, turn.total_ms).order_by(turn.total_ms)):
        latencies[version][ms] = turns
    return {row["version"]: _figures(row, latencies[row["version"]]) for row in tx.orm.rows(totals)}


def by_unit(tx: Tx, steps: Sequence[Epoch], basis: CostBasis) -> list[UnitSums]:
    """Return the sums of each unit, step and version. `steps` are a rollout's epochs so far, in order.

    A unit is a tenant's user, or else a lineage. Failures whose sessions are gone are grouped by bucket.
    """
    first = steps[0]
    turn = _turns_since(first, basis).c
    step = sum((case((turn.newest_epoch >= later.number, 1), else_=0) for later in steps[1:]), literal(0))
    keys = (step.label("step"), case((turn.version == first.version, 1), else_=0).label("candidate"))
    unit = (SessionRow.tenant, func.coalesce(SessionRow.user_id, SessionRow.lineage))
    query = (
        sa.select(
            *keys,
            func.count().label("turns"),
            func.count().filter(turn.failed == 1).label("failed"),
            func.count(turn.score).label("scored"),
            _total(turn.score).label("score"),
            func.count(turn.compared_usd).label("priced"),
            _total(turn.compared_usd).label("cost_usd"),
            func.count(turn.warm_ms).label("timed"),
            _total(turn.warm_ms).label("latency_ms"),
        )
        .outerjoin(SessionRow, col(SessionRow.id) == turn.session_id)
        .where(turn.turns == 1, turn.version.in_([first.version, first.previous_version]))
        .group_by(*keys, *unit, case((turn.session_id.is_(None), turn.bucket)))
    )
    if first.mode is Mode.NEW_SESSIONS:  # the candidate has no older sessions, so stable's do not count
        query = query.where(func.coalesce(SessionRow.started_at, first.created_at) >= first.created_at)
    return [as_value(row, UnitSums) for row in tx.orm.rows(query)]


def _turns_since(epoch: Epoch, basis: CostBasis = "base") -> sa.CTE:
    """Select the turns that began after the epoch, in its profile or session, and were answered or failed.

    They are found through the ledger's index of time, so earlier turns cost nothing. A failed turn counts by
    its row of `failures`, which outlives a withdrawn session. Its calls make a second row, with no `turns`.
    """
    calls = _calls_by_turn(epoch, basis).c
    by_note = calls.version != TurnRow.version
    answered = col(TurnRow.status).in_(ANSWERED)
    by_own_model = and_(answered, col(TurnRow.fell_back) == 0)
    columns: dict[str, Any] = {
        "session_id": TurnRow.session_id,
        "version": TurnRow.version,
        "newest_epoch": TurnRow.newest_epoch,
        "turns": case((answered, 1), else_=0),
        "answered": case((answered, 1), else_=0),
        "failed": case((answered, TurnRow.fell_back), else_=0),
        "score": case((answered, TurnRow.score)),
        "total_ms": case((answered, TurnRow.total_ms - case((calls.warmed > 0, TurnRow.queued_ms), else_=0))),
        "warm_ms": case((and_(by_own_model, calls.cold == 0), col(TurnRow.total_ms) - TurnRow.queued_ms)),
        "compared_usd": case((by_own_model, case((by_note, calls.base_usd), else_=calls.compared_usd))),
        **{name: calls[name] for name in ("cached_tokens", "reported_tokens", "cost_usd", "unpriced")},
        "failure_id": null(),
        "bucket": null(),
    }
    of_a_failure: dict[str, Any] = dict.fromkeys(columns, null()) | {
        "session_id": FailureRow.session_id,
        "version": FailureRow.version,
        "newest_epoch": FailureRow.newest_epoch,
        "turns": literal(1),
        "failed": literal(1),
        "failure_id": FailureRow.id,
        "bucket": FailureRow.bucket,
    }
    # The sum and MATERIALIZED keep PostgreSQL from expecting that next to no turn matches, and scanning all.
    recent = col(TurnRow.newest_epoch) + 0 >= epoch.number
    both: sa.CompoundSelect[*tuple[Any, ...]] = sa.union_all(
        sa.select(*(column.label(name) for name, column in columns.items()))
        .where(calls.session_id == TurnRow.session_id, calls.turn_id == TurnRow.id)
        .where(recent, col(TurnRow.status).in_([*ANSWERED, "failed"])),
        sa.select(*of_a_failure.values())
        .filter_by(profile=epoch.profile, **given(session_id=epoch.session_id))
        .where(col(FailureRow.newest_epoch) >= epoch.number),
    )
    return both.cte().prefix_with("MATERIALIZED")


def _calls_by_turn(epoch: Epoch, basis: CostBasis) -> sa.Subquery:
    """Sum each turn's calls. A call is `cold` if it lost cache, or was a first one that found none."""
    call = _calls_since(epoch, basis).c
    warming, cached = call.purpose == Purpose.WARM.value, case((call.estimated == 0, call.cached_tokens))
    own, tokens = or_(call.purpose == Purpose.TURN.value, warming), turn_sums(call, cached.is_not(None))
    found_none = and_(call.prefix != "extended", func.coalesce(cached, 0) == 0)
    return (
        sa.select(
            call.turn_id,
            call.session_id,
            func.max(call.version).label("version"),
            tokens["cached_tokens"].label("cached_tokens"),
            tokens["input_tokens"].label("reported_tokens"),
            func.count().filter(warming).label("warmed"),
            func.sum(call.cost_usd).label("cost_usd"),
            func.count().filter(call.cost_usd.is_(None)).label("unpriced"),
            func.sum(call.base_cost_usd).label("base_usd"),
            func.sum(call.compared_usd).label("compared_usd"),
            func.count().filter(own, or_(call.cause.is_not(None), found_none)).label("cold"),
        )
        .where(call.turn_id.is_not(None))
        .group_by(call.turn_id, call.session_id)
        .subquery()
    )


def _calls_since(epoch: Epoch, basis: CostBasis) -> sa.Subquery:
    """Select the calls that count on this basis, each with its turn and the part of its cost to compare."""
    own = col(CallRow.purpose) == Purpose.TURN.value
    turn_id: Any = CallRow.turn_id
    counted, paid_for = OF_A_TURN, col(CallRow.cause) == Cause.PROVIDER_REPORTED_MISS.value
    is_first = col(CallRow.prefix) == "new"
    if basis == "whole":
        # A summary or a ping counts with the turn before it. What a session's first call on a version lost,
        # and a summary before that call, are the one-time cost of the change.
        so_far: dict[str, Any] = {
            "partition_by": CallRow.columns("session_id", "version"),
            "order_by": CallRow.id,
        }
        turn_id = case((OF_A_TURN, turn_id), else_=func.max(turn_id).filter(own).over(**so_far))
        recurring = col(CallRow.cause).in_([Cause.CACHE_EXPIRED.value, Cause.COMPRESSION.value])
        is_later = func.count().filter(own).over(**so_far) > case((IS_WARMING, 0), else_=1)
        paid_for = or_(paid_for, and_(recurring, is_later))
        is_first = or_(is_first, and_(own, func.lag(and_(IS_WARMING, is_first)).over(**so_far)))
        between = (Purpose.COMPACTION, *IDLE)
        counted = or_(counted, col(CallRow.purpose).in_([purpose.value for purpose in between]))
    # A rebuild also writes what the new prompt adds, at the same price as the tokens that it lost.
    lost_usd = col(CallRow.lost_usd)
    unread = func.coalesce(CallRow.prompt_tokens, CallRow.input_tokens) - CallRow.cached_tokens
    rewritten_usd = lost_usd * unread / func.nullif(CallRow.lost_tokens, 0)
    excused = case((col(CallRow.prefix) == "changed", rewritten_usd), else_=lost_usd)
    real = case(
        # The turn pays to read the prompt, so its warming adds only what a miss costs above that.
        (IS_WARMING, case((paid_for, excused))),
        (is_first, CallRow.base_cost_usd),  # It may have had to write the shared prompt.
        (paid_for, CallRow.cost_usd),
        else_=col(CallRow.cost_usd) - func.coalesce(excused, 0),
    )
    return (
        sa.select(
            turn_id.label("turn_id"),
            (col(CallRow.base_cost_usd) if basis == "base" else real).label("compared_usd"),
            *CallRow.columns("session_id", "version", "purpose", "prefix", "cause", "estimated"),
            *CallRow.columns("input_tokens", "cached_tokens", "cost_usd", "base_cost_usd"),
        )
        .filter_by(profile=epoch.profile, **given(session_id=epoch.session_id))
        .where(counted, col(CallRow.at) >= epoch.created_at - CLOCK_SKEW)
        .subquery()
    )


def _total(column: Any) -> Any:
    """Sum a column as a float, which is 0 where no row has a value."""
    return cast(func.coalesce(func.sum(column), 0), Double)


def _figures(totals: Row, latencies: dict[int, int]) -> VersionFigures:
    return VersionFigures(
        **totals, latency_p50_ms=_percentile(latencies, 50), latency_p95_ms=_percentile(latencies, 95)
    )


def _percentile(latencies: dict[int, int], percent: int) -> int | None:
    """Return a percentile by nearest rank, given how many turns took each number of milliseconds."""
    ranks = list(accumulate(latencies.values()))
    return list(latencies)[bisect_left(ranks, ranks[-1] * percent / 100)] if ranks else None
