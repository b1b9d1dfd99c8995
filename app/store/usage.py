"""Sums the ledger in the database."""

from datetime import date, timedelta

from app.store.tx import Row, Tx, matching, take
from app.values.usage import Dimension, Sums, UsageQuery

# Without a cache there would be no pings or idle summaries, so all that they cost comes off the saving.
_UNCACHED = "CASE WHEN purpose IN ('keep_warm', 'idle_summary') THEN 0 ELSE 1 END * uncached_cost_usd"
SAVED = f"SUM({_UNCACHED} - cost_usd) AS saved_usd"
_SUMS = f"""COUNT(*) AS calls, COUNT(*) - COUNT(cost_usd) AS unpriced_calls, COUNT(cause) AS breaks,
    SUM(input_tokens) AS input_tokens, SUM(cached_tokens) AS cached_tokens,
    SUM(cache_write_tokens) AS cache_write_tokens, SUM(output_tokens) AS output_tokens,
    SUM(lost_tokens) AS lost_tokens,
    SUM(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL) AS reported_tokens,
    SUM(cost_usd) AS cost_usd,
    SUM({_UNCACHED}) AS uncached_cost_usd, {SAVED},
    SUM(lost_usd) AS lost_usd"""


def sums(tx: Tx, query: UsageQuery, offset: int = 0, limit: int = 1) -> list[Sums]:
    """One row a group, in the order of the groups' values. With nothing to group by, one row for all."""
    conditions = [matching(tenant=query.tenant, profile=query.profile)]
    conditions += ["at >= :since"] * (query.since is not None) + ["at < :until"] * (query.until is not None)
    day = "CAST(at / 86400 AS INTEGER)" if tx.sqlite else "FLOOR(at / 86400)"
    keys = [day if dimension is Dimension.DAY else dimension.value for dimension in query.group_by]
    named = [f'{key} AS "{dimension.value}"' for key, dimension in zip(keys, query.group_by, strict=True)]
    order = ", ".join(f"{key} NULLS FIRST" for key in keys)
    grouping = f"GROUP BY {', '.join(keys)} ORDER BY {order}" if keys else ""
    rows = tx.all(
        f"""SELECT {", ".join([*named, _SUMS])} FROM calls WHERE {" AND ".join(conditions)} {grouping}
            LIMIT :limit OFFSET :offset""",
        tenant=query.tenant,
        profile=query.profile,
        since=query.since,
        until=query.until,
        limit=limit,
        offset=offset,
    )
    return [_from_row(query.group_by, row) for row in rows]


def _from_row(group_by: tuple[Dimension, ...], row: Row) -> Sums:
    group = {dimension.value: row[dimension.value] for dimension in group_by}
    if Dimension.DAY in group_by:
        group[Dimension.DAY] = str(date(1970, 1, 1) + timedelta(days=group[Dimension.DAY]))
    # PostgreSQL sums integers as decimals.
    tokens = {
        name: int(total) for name, total in row.items() if name.endswith("_tokens") and total is not None
    }
    cached, reported = tokens.get("cached_tokens"), tokens.get("reported_tokens")
    hit_rate = cached / reported if cached is not None and reported else None
    return take(row | tokens | {"group": group, "hit_rate": hit_rate}, Sums)
