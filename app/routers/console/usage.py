"""The pages that list the sessions which make up a figure, and give advice on idle time."""

from datetime import datetime
from typing import Annotated

from fastapi import Query, Request, Response

from app.routers.console.pages import page_router, render
from app.routers.http.deps import Filter, ServicesDep
from app.schemas.usage import seconds
from app.services.idle.comparison import IDLE_COMPACTION
from app.values.sessions import DEFAULT
from app.values.usage import Rank, UsageQuery

router = page_router()

_PAGE = 50


@router.get("/console/usage")
async def behind(
    request: Request,
    services: ServicesDep,
    rank: Rank = Rank.COST,
    since: datetime | None = None,
    until: datetime | None = None,
    profile: Filter = None,
    cause: Filter = None,
    purpose: Filter = None,
    client: Filter = None,
    skip: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> Response:
    filters = {"profile": profile, "cause": cause, "purpose": purpose, "client": client}
    query = UsageQuery(since=seconds(since), until=seconds(until)).replace(**filters)
    totals, rows = await services.insights.behind(query, rank, skip, _PAGE + 1)
    return render(
        request,
        "usage.html",
        filters=filters,
        since=since,
        until=until,
        rank=rank,
        totals=totals,
        rows=rows[:_PAGE],
        further=skip + _PAGE if len(rows) > _PAGE else None,
    )


@router.get("/console/advice")
async def advice(request: Request, services: ServicesDep, profile: Filter = None) -> Response:
    profiles = [name for name, retired in (await services.insights.profiles()).items() if not retired]
    profile = profile or (DEFAULT if DEFAULT in profiles else min(profiles, default=DEFAULT))
    found = await services.advisor.on_ledger(profile)
    policies = {policy.name: policy for policy in found.policies}
    return render(
        request,
        "advice.html",
        profiles=profiles,
        advice=found,
        plain=policies["none"],
        best=policies.get(found.best or ""),
        compacting=policies[IDLE_COMPACTION],
    )
