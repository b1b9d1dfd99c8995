"""Sums the ledger in the database."""

from datetime import date, timedelta

import msgspec

from app.store.tx import Row, Tx, matching, take
from app.values.usage import Dimension, Rank, Sums, UsageQuery

# Without a cache there would be no pings or idle summaries, so all that they cost comes off the saving.
_UNCACHED = "CASE WHEN purpose IN ('keep_warm', 'idle_summary') THEN 0 ELSE 1 END * uncached_cost_usd"
_SUMS = f"""COUNT(*) AS calls, COUNT(*) - COUNT(cost_usd) AS unpriced_calls, COUNT(cause) AS breaks,
    SUM(input_tokens) AS input_tokens, SUM(cached_tokens) AS cached_tokens,
    SUM(cache_write_tokens) AS cache_write_tokens, SUM(output_tokens) AS output_tokens,
    SUM(lost_tokens) AS lost_tokens,
    SUM(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL) AS reported_tokens,
    SUM(cost_usd) AS cost_usd,
    SUM({_UNCACHED}) AS uncached_cost_usd, SUM({_UNCACHED} - cost_usd) AS saved_usd,
    SUM(lost_usd) AS lost_usd"""
# The ledger holds no names. A call has a user through its session, and so loses it when that is erased.
_USER = "(SELECT user_id FROM sessions WHERE sessions.id = calls.session_id)"
_RANKS = {
    Rank.COST: "SUM(cost_usd)",
    Rank.SAVING: f"SUM({_UNCACHED} - cost_usd)",
    Rank.LOSS: "SUM(lost_usd) DESC NULLS LAST, SUM(lost_tokens)",
    Rank.UNCACHED: "SUM(input_tokens - cached_tokens)",
    Rank.UNPRICED: "COUNT(*) - COUNT(cost_usd)",
}
_HAVING = {Rank.LOSS: "COUNT(cause) > 0", Rank.UNPRICED: "COUNT(*) > COUNT(cost_usd)"}


def sums(tx: Tx, query: UsageQuery, offset: int = 0, limit: int = 1) -> list[Sums]:
    """One row a group, in the order of the groups' values. With nothing to group by, one row for all."""
    day = "CAST(at / 86400 AS INTEGER)" if tx.sqlite else "FLOOR(at / 86400)"
    computed = {Dimension.DAY: day, Dimension.USER: _USER}
    keys = {dimension.value: computed.get(dimension, dimension.value) for dimension in query.group_by}
    order = ", ".join(f"{place} NULLS FIRST" for place in range(1, len(keys) + 1))
    return _select(tx, query, keys, f"ORDER BY {order}" if keys else "", offset, limit)


def by_session(
    tx: Tx, query: UsageQuery, rank: Rank, offset: int, limit: int, *, breaks: bool = False
) -> list[Sums]:
    """Erased sessions are one group, with no id. `breaks` sums only the calls that broke, which is quick."""
    # Grouping by an expression keeps SQLite from walking the whole ledger in the order of its sessions.
    keys, having = {"session": "session_id || ''"}, _HAVING.get(rank, "1 = 1")
    order = f"HAVING {having} ORDER BY {_RANKS[rank]} DESC NULLS LAST, 1"
    return _select(tx, query, keys, order, offset, limit, "cause IS NOT NULL" if breaks else "1 = 1")


def breaks_by_client(tx: Tx, query: UsageQuery, limit: int) -> list[Sums]:
    keys, order = {"client": "client", "cause": "cause"}, f"{_RANKS[Rank.LOSS]} DESC NULLS LAST, 1, 2"
    return _select(tx, query, keys, f"ORDER BY {order}", 0, limit, "cause IS NOT NULL AND client IS NOT NULL")


def _select(
    tx: Tx, query: UsageQuery, keys: dict[str, str], tail: str, offset: int, limit: int, only: str = "1 = 1"
) -> list[Sums]:
    """`keys` are the names and expressions to group by."""
    asked = msgspec.structs.asdict(query)
    columns = ("tenant", "profile", "session_id", "cause", "purpose", "client")
    conditions = [only, matching(**{name: asked[name] for name in columns})]
    conditions += ["at >= :since"] * (query.since is not None) + ["at < :until"] * (query.until is not None)
    if query.user is not None:
        conditions.append("session_id IN (SELECT id FROM sessions WHERE user_id = :user)")
    named = [f'{key} AS "{name}"' for name, key in keys.items()]
    grouping = f"GROUP BY {', '.join(str(place) for place in range(1, len(keys) + 1))}" if keys else ""
    rows = tx.all(
        f"""SELECT {", ".join([*named, _SUMS])} FROM calls WHERE {" AND ".join(conditions)} {grouping} {tail}
            LIMIT :limit OFFSET :offset""",
        **asked,
        limit=limit,
        offset=offset,
    )
    return [_from_row({name: row[name] for name in keys}, row) for row in rows]


def _from_row(group: Row, row: Row) -> Sums:
    if Dimension.DAY in group:
        group[Dimension.DAY] = str(date(1970, 1, 1) + timedelta(days=group[Dimension.DAY]))
    # PostgreSQL sums integers as decimals.
    tokens = {
        name: int(total) for name, total in row.items() if name.endswith("_tokens") and total is not None
    }
    return take(row | tokens | {"group": group}, Sums)
