"""Sums the ledger in the database, and lists its breaks."""

from datetime import date, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlmodel import Integer, case, cast, func, inspect, select, true

from app.store.calls import FIGURES, IS_WARMING, decode_detail, turn_sums
from app.store.orm import Query, as_value, given
from app.store.tables import CallRow, SessionRow
from app.store.tx import Row, Tx
from app.values.calls import REHEARSING, Usage
from app.values.insights import Booking
from app.values.usage import UPKEEP, BreakOrder, Dimension, Rank, Sums, UsageQuery

_CALLS = inspect(CallRow, raiseerr=True).c
_ESTIMATED = _CALLS.estimated == sa.literal_column("1")  # written out, for its partial index
_CLAIMS_NOTHING = _ESTIMATED | _CALLS.purpose.in_([each.value for each in REHEARSING])
"""An estimate or a rehearsal's call counts in no hit rate and no saving. `Metrics` has the same rule."""
_REPORTED = ~_CLAIMS_NOTHING & _CALLS.cached_tokens.is_not(None)
_UNCACHED = case(
    (_CALLS.purpose.in_([each.value for each in UPKEEP]), 0 * _CALLS.cost_usd),
    (_CLAIMS_NOTHING, _CALLS.cost_usd),
    else_=_CALLS.uncached_cost_usd,
)
_SUMS: dict[str, Any] = {name: func.sum(_CALLS[name]) for name in (*FIGURES, "lost_tokens", "lost_usd")} | {
    "calls": func.count(),
    "unpriced_calls": func.count() - func.count(_CALLS.cost_usd),
    "estimated_calls": func.count().filter(_ESTIMATED),
    "breaks": func.count(_CALLS.cause),
    "reported_tokens": func.sum(_CALLS.input_tokens).filter(_REPORTED),
    "reported_cached_tokens": func.sum(_CALLS.cached_tokens).filter(_REPORTED),
    "uncached_cost_usd": func.sum(_UNCACHED),
    "saved_usd": func.sum(_UNCACHED - _CALLS.cost_usd),
}
_RANKS = {
    Rank.COST: [_SUMS["cost_usd"]],
    Rank.SAVING: [_SUMS["saved_usd"]],
    Rank.LOSS: [_SUMS["lost_usd"], _SUMS["lost_tokens"]],
    Rank.UNCACHED: [func.sum(_CALLS.input_tokens - _CALLS.cached_tokens).filter(_REPORTED)],
    Rank.UNPRICED: [_SUMS["unpriced_calls"]],
}
_HAVING = {Rank.LOSS: _SUMS["breaks"] > 0, Rank.UNPRICED: _SUMS["unpriced_calls"] > 0}
_BROKE = _CALLS.cause.is_not(None)
_BREAK_ORDERS: dict[BreakOrder, list[Any]] = {
    BreakOrder.TIME: [_CALLS.at],
    BreakOrder.COST: [func.coalesce(_CALLS.lost_usd, 0), func.coalesce(_CALLS.lost_tokens, 0)],
}
# Grouping by an expression keeps SQLite from walking the whole ledger in the order of its sessions.
_SESSION = _CALLS.session_id + ""


def sums(tx: Tx, query: UsageQuery, offset: int = 0, limit: int | None = 1) -> list[Sums]:
    """Return the sums of each group, in the order of the groups' values, or one row if none is asked."""
    computed: dict[Dimension, Any] = {
        Dimension.DAY: _period(tx, 86400),
        # The ledger holds no names. A call has a user through its session, and loses it when that is erased.
        Dimension.USER: select(SessionRow.user_id).filter_by(id=_CALLS.session_id).scalar_subquery(),
        Dimension.SESSION: _SESSION,
    }
    keys = [
        (computed[each] if each in computed else _CALLS[each]).label(each.value)
        for each in dict.fromkeys(query.group_by)
    ]
    ordered = _summed(query, keys).order_by(*(key.nulls_first() for key in keys))
    return _read(tx, ordered.offset(offset).limit(limit))


def by_session(
    tx: Tx, query: UsageQuery, rank: Rank, offset: int, limit: int, *, breaks: bool = False
) -> list[Sums]:
    """Return the sums by session, with all erased ones under no id. `breaks` sums only cache breaks."""
    ranked = _ranked(query, [_SESSION.label(Dimension.SESSION.value)], rank).having(_HAVING.get(rank, true()))
    return _read(tx, (ranked.where(_BROKE) if breaks else ranked).offset(offset).limit(limit))


def hit_rate_without_warming(tx: Tx, query: UsageQuery) -> float | None:
    """Return the hit rate as if nothing had been warmed, and each turn had read its own prompt."""
    sums = turn_sums(_CALLS, _REPORTED & (~IS_WARMING | _CALLS.followed.is_not(None)))
    [(sent, cached)] = tx.orm.all(select(*sums.values()).where(*conditions(query)))
    return int(cached) / int(sent) if sent else None


def breaks_by_client(tx: Tx, query: UsageQuery, limit: int) -> list[Sums]:
    ranked = _ranked(query, [_CALLS.client, _CALLS.cause], Rank.LOSS)
    return _read(tx, ranked.where(_BROKE, _CALLS.client.is_not(None)).limit(limit))


def estimates(tx: Tx, since: float, length: int) -> dict[int, tuple[int, int]]:
    """Return the number of estimated calls and their output tokens, by the start of each period with any."""
    period = _period(tx, length).label("period")
    query = select(period, func.count(), func.sum(_CALLS.output_tokens))
    rows = tx.orm.all(query.where(_ESTIMATED, _CALLS.at >= since).group_by(period))
    return {int(number) * length: (calls, int(output or 0)) for number, calls, output in rows}


def breaks(tx: Tx, query: UsageQuery, order: BreakOrder, after: int | None, limit: int) -> list[Booking]:
    """Return a page of the calls that broke the cache. It follows the call with the id `after`."""
    place = [*_BREAK_ORDERS[order], _CALLS.id]
    found = select(CallRow).where(_BROKE, *conditions(query))
    if after is not None:
        last = sa.select(*place).where(_CALLS.id == after).filter_by(**given(tenant=query.tenant))
        found = found.where(sa.tuple_(*place) < last.correlate(None).scalar_subquery())
    return list(map(booking, tx.orm.rows(found.order_by(*map(sa.desc, place)).limit(limit))))


def booking(row: Row) -> Booking:
    detail = decode_detail(row["detail"])
    usage = Usage(**{name: row[name] for name in FIGURES})
    return as_value(row | msgspec.structs.asdict(detail) | {"usage": usage}, Booking)


def _period(tx: Tx, length: int) -> Any:
    """Number the periods of `length` seconds since 1970, and return the one that a call is in."""
    return cast(_CALLS.at / length, Integer) if tx.sqlite else func.floor(_CALLS.at / length)


def _ranked(query: UsageQuery, keys: list[Any], rank: Rank) -> Query:
    return _summed(query, keys).order_by(*(figure.desc().nulls_last() for figure in _RANKS[rank]), *keys)


def _summed(query: UsageQuery, keys: list[Any]) -> Query:
    """Select the sums of the calls that the query asks for, grouped by `keys`."""
    figures = (figure.label(name) for name, figure in _SUMS.items())
    return sa.select(*keys, *figures).where(*conditions(query)).group_by(*keys)


def conditions(query: UsageQuery) -> list[Any]:
    """Return what a row of the ledger must meet to be among the calls that the query asks for."""
    names = ("tenant", "profile", "session_id", "cause", "purpose", "client")
    found = [_CALLS[name] == value for name in names if (value := getattr(query, name)) is not None]
    if query.since is not None:
        found.append(_CALLS.at >= query.since)
    if query.until is not None:
        found.append(_CALLS.at < query.until)
    if query.user is not None:
        found.append(_CALLS.session_id.in_(select(SessionRow.id).filter_by(user_id=query.user)))
    return found


def _read(tx: Tx, query: Query) -> list[Sums]:
    return [_from_row(row) for row in tx.orm.rows(query)]


def _from_row(row: Row) -> Sums:
    group = {name: row.pop(name) for name in list(row) if name not in _SUMS}
    if Dimension.DAY in group:
        group[Dimension.DAY] = str(date(1970, 1, 1) + timedelta(days=group[Dimension.DAY]))
    # PostgreSQL sums integers as decimals.
    tokens = {name: int(row[name]) for name in _SUMS if name.endswith("_tokens") and row[name] is not None}
    return Sums(group, **row | tokens)
