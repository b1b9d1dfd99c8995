"""Reads what warming ahead has cost, and how long turns waited for their first token with and without it."""

from statistics import median

import sqlalchemy as sa
from sqlmodel import and_, case, col, func, or_, select

from app.store.calls import IS_WARMING, OF_A_TURN
from app.store.orm import as_value
from app.store.tables import CallRow, TurnRow
from app.store.tx import Tx
from app.store.usage import conditions, hit_rate_without_warming
from app.values.calls import Purpose
from app.values.usage import TIMED_CALLS, FirstToken, UsageQuery, WarmingReport


def report(tx: Tx, query: UsageQuery) -> WarmingReport | None:
    """Report on the query's calls of any purpose and cause, or return None if no warming is among them."""
    scope = query.replace(purpose=None, cause=None)
    followed, cost = col(CallRow.followed), col(CallRow.cost_usd)
    sums = sa.select(
        func.count().label("calls"),
        func.count(followed).label("followed"),
        (func.count() - func.count(cost)).label("unpriced_calls"),
        func.sum(case((followed.is_(None), 0 * cost), else_=cost)).label("followed_cost_usd"),
        func.sum(case((followed.is_(None), cost), else_=0 * cost)).label("unfollowed_cost_usd"),
    )
    [row] = tx.orm.rows(sums.where(IS_WARMING, *conditions(scope)))
    if not row["calls"]:
        return None
    unwarmed = {"hit_rate_without": hit_rate_without_warming(tx, scope)}
    return as_value(row | unwarmed | _first_tokens(tx, scope), WarmingReport)


def _first_tokens(tx: Tx, scope: UsageQuery) -> dict[str, FirstToken]:
    """Sort the newest streamed turns by whether their prompt was cold, and whether a warming had read it."""
    newest = (
        select(CallRow.session_id, CallRow.turn_id)
        .where(CallRow.purpose == Purpose.TURN.value, *conditions(scope))
        .order_by(col(CallRow.at).desc())
        .limit(TIMED_CALLS)
        .subquery()
    )
    first_token = select(TurnRow.first_token_ms).filter_by(
        session_id=newest.c.session_id, id=newest.c.turn_id
    )
    rows = tx.orm.all(select(newest.c.session_id, newest.c.turn_id, first_token.scalar_subquery()))
    timed = {(session_id, turn_id): ms for session_id, turn_id, ms in rows if ms is not None}

    # These are found by session, since a turn's warming may be from before the time that is asked for.
    met_cold = and_(OF_A_TURN, or_(col(CallRow.prefix) == "new", col(CallRow.cause).is_not(None)))
    sessions = tx.orm.among(CallRow.session_id, sorted({session_id for session_id, _ in timed}))
    cold = select(CallRow.session_id, CallRow.turn_id, CallRow.purpose).where(sessions, met_cold)
    first_met_by = {
        (session_id, turn_id): purpose
        for session_id, turn_id, purpose in tx.orm.all(cold.order_by(col(CallRow.id).desc()))
    }

    def of(purpose: Purpose | None) -> FirstToken:
        times = [ms for turn, ms in timed.items() if first_met_by.get(turn) == purpose]
        return FirstToken(len(times), median(times) if times else None)

    return {
        "cold_with_warming": of(Purpose.WARM),
        "cold_without_warming": of(Purpose.TURN),
        "already_warm": of(None),
    }
