"""The front page: the ledger over time."""

from fastapi import Request, Response

from app.errors import NotFound
from app.routers.console import charts
from app.routers.console.pages import page_router, render
from app.routers.http.deps import Filter, ServicesDep
from app.services.console.insights import Span

router = page_router()


@router.get("/")
async def overview(
    request: Request, services: ServicesDep, span: Span = Span.DAY, profile: Filter = None
) -> Response:
    profiles = await services.insights.profiles()
    if profile is not None and profile not in profiles:
        raise NotFound("profile", profile)
    found = await services.insights.overview(span, profile)
    return render(
        request,
        "overview.html",
        overview=found,
        profile=profile,
        profiles=profiles,
        spans=Span,
        hit_rate=charts.hit_rate(found),
        cost=charts.cost(found),
        breaks=charts.breaks(found),
    )
