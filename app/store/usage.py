"""Sums the ledger in the database."""

from datetime import date, timedelta

from app.store.tx import Row, Tx, matching
from app.values.usage import Dimension, Sums, UsageQuery

# Without a cache there would be no pings, so all that they cost comes off the saving.
_SUMS = """COUNT(*), COUNT(*) - COUNT(cost_usd), COUNT(cause),
    SUM(input_tokens), SUM(cached_tokens), SUM(cache_write_tokens), SUM(output_tokens), SUM(lost_tokens),
    SUM(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL),
    SUM(cost_usd),
    SUM(CASE WHEN purpose = 'keep_warm' THEN 0 ELSE 1 END * uncached_cost_usd),
    SUM(CASE WHEN purpose = 'keep_warm' THEN 0 ELSE 1 END * uncached_cost_usd - cost_usd),
    SUM(lost_usd)"""


def sums(tx: Tx, query: UsageQuery, offset: int = 0, limit: int = 1) -> list[Sums]:
    """One row a group, in the order of the groups' values. With nothing to group by, one row for all."""
    conditions = [matching(tenant=query.tenant, profile=query.profile)]
    conditions += ["at >= :since"] * (query.since is not None) + ["at < :until"] * (query.until is not None)
    day = "CAST(at / 86400 AS INTEGER)" if tx.sqlite else "FLOOR(at / 86400)"
    keys = [day if dimension is Dimension.DAY else dimension.value for dimension in query.group_by]
    order = ", ".join(f"{key} NULLS FIRST" for key in keys)
    grouping = f"GROUP BY {', '.join(keys)} ORDER BY {order}" if keys else ""
    rows = tx.all(
        f"""SELECT {", ".join([*keys, _SUMS])} FROM calls WHERE {" AND ".join(conditions)} {grouping}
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
    group = {
        dimension.value: str(date(1970, 1, 1) + timedelta(days=value))
        if dimension is Dimension.DAY
        else value
        for dimension, value in zip(group_by, row, strict=False)
    }
    calls, unpriced, breaks, *tokens, cost, uncached, saved, lost_usd = row[len(group_by) :]
    # PostgreSQL sums integers as decimals.
    read, cached, written, output, lost, reported = (
        None if count is None else int(count) for count in tokens
    )
    hit_rate = cached / reported if cached is not None and reported else None
    return Sums(
        group,
        calls,
        unpriced,
        breaks,
        read,
        cached,
        written,
        output,
        lost,
        hit_rate,
        cost,
        uncached,
        saved,
        lost_usd,
    )
