"""The refresh form, which shows a dry run before it records anything, and a rollout's progress."""

from collections.abc import Mapping

from fastapi import Request, Response

from app.errors import Conflict, Problem
from app.routers.console.forms import Typed, checked
from app.routers.console.pages import page_router, redirect, render
from app.routers.http.deps import CallerDep, ServicesDep
from app.schemas.console import RefreshForm
from app.services.container import Services
from app.values.epochs import Mode
from app.values.rollouts import RefreshReport
from app.values.sessions import DEFAULT

router = page_router()

_FIELDS = {
    "profile": DEFAULT,
    "mode": Mode.NEXT_TURN.value,
    "deadline": "",
    "percent": "",
    "version": "",
    "session_id": "",
}


@router.get("/console/refresh")
async def form(request: Request, services: ServicesDep) -> Response:
    return await _form_page(request, services, request.query_params)


@router.post("/console/refresh")
async def refresh(request: Request, services: ServicesDep, caller: CallerDep, typed: Typed) -> Response:
    report = None
    try:
        asked = checked(RefreshForm, typed)
        report = await services.refreshes.refresh(caller, asked.request(dry_run=True))
        if asked.previewed is None:
            return await _form_page(request, services, typed, report)
        if asked.previewed != report.version:
            raise Conflict("preview_outdated", "The files changed after the dry run. Here is a new one.")
        recorded = await services.refreshes.refresh(caller, asked.request(dry_run=False))
    except Problem as problem:
        return await _form_page(request, services, typed, report, problem)
    return redirect(request, f"/console/refresh/{recorded.epoch}")


@router.get("/console/refresh/{epoch}")
async def progress(request: Request, services: ServicesDep, epoch: int) -> Response:
    return render(request, "rollout.html", rollout=await services.refreshes.progress.of(epoch))


async def _form_page(
    request: Request,
    services: Services,
    typed: Mapping[str, str],
    report: RefreshReport | None = None,
    problem: Problem | None = None,
) -> Response:
    return render(
        request,
        "refresh.html",
        problem=problem,
        form={name: typed.get(name, default) for name, default in _FIELDS.items()},
        profiles=await services.insights.profiles(),
        report=report,
        epochs=await services.insights.epochs(),
    )
