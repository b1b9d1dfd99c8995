"""The routes that read the ledger of model calls."""

from typing import Annotated

import msgspec
from fastapi import Query

from app.routers.http.deps import PAGE, CallerDep, Cursor, Limit, ServicesDep, numeric
from app.routers.http.ledger_filters import LedgerFilters
from app.routers.http.routing import api_router
from app.schemas.common import Page, page_of
from app.schemas.usage import BreakOut, GroupOut, UsagePage, dimensions
from app.values.usage import BreakOrder, Dimension

router = api_router("usage")

_GroupBy = Annotated[list[str] | None, Query(description=f"Any of {', '.join(Dimension)}. Default: day.")]


@router.get("/usage", response_model=UsagePage)
async def get_usage(
    services: ServicesDep,
    query: LedgerFilters,
    group_by: _GroupBy = None,
    limit: Limit = PAGE,
    cursor: Cursor = None,
) -> object:
    """Sum tokens, cost, breaks and what the cache saved. Days are in UTC. A tenant sees only its own."""
    grouped, skipped = query.replace(group_by=dimensions(group_by or ["day"])), numeric(cursor) or 0
    report = await services.ledger.report(grouped, skipped, limit + 1)
    page = page_of(report.rows, limit, GroupOut.of, lambda row: skipped + limit)
    return page | {"total": GroupOut.of(report.total), "warming": msgspec.to_builtins(report.warming)}


@router.get("/breaks", response_model=Page[BreakOut])
async def list_breaks(
    services: ServicesDep,
    caller: CallerDep,
    query: LedgerFilters,
    order: BreakOrder = BreakOrder.TIME,
    limit: Limit = PAGE,
    cursor: Cursor = None,
) -> object:
    """List the calls that lost cache, with the cause and the cost of each. A tenant sees only its own."""
    found = await services.ledger.breaks(caller, query, order, numeric(cursor), limit + 1)
    return page_of(found, limit, BreakOut.of, lambda call: call.id)
