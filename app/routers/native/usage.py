"""The route that sums the ledger of model calls."""

from datetime import datetime
from typing import Annotated

from fastapi import Query

from app.routers.http.deps import PAGE, CallerDep, Cursor, Filter, Limit, ServicesDep, numeric
from app.routers.http.routing import api_router
from app.schemas.common import page_of
from app.schemas.usage import GroupOut, UsagePage, dimensions, seconds
from app.values.usage import Dimension, UsageQuery

router = api_router("usage")

_GroupBy = Annotated[list[str] | None, Query(description=f"Any of {', '.join(Dimension)}. Default: day.")]


@router.get("/usage", response_model=UsagePage)
async def get_usage(
    services: ServicesDep,
    caller: CallerDep,
    group_by: _GroupBy = None,
    since: Annotated[datetime | None, Query(description="A date or a time; included.")] = None,
    until: Annotated[datetime | None, Query(description="A date or a time; not included.")] = None,
    profile: Filter = None,
    user: Filter = None,
    limit: Limit = PAGE,
    cursor: Cursor = None,
) -> object:
    """Sum tokens, cost, breaks and what the cache saved. Days are in UTC. A tenant sees only its own."""
    grouping = dimensions(group_by or ["day"])
    query = UsageQuery(grouping, seconds(since), seconds(until), caller.tenant, profile, user)
    skipped = numeric(cursor) or 0
    report = await services.ledger.report(query, skipped, limit + 1)
    page = page_of(report.rows, limit, GroupOut.of, lambda row: skipped + limit)
    return page | {"total": GroupOut.of(report.total)}
