"""The refresh form, which shows a dry run before it records anything, and a rollout's progress."""

from collections.abc import Mapping

from fastapi import Request, Response

from app.errors import Conflict, Problem
from app.routers.console.forms import Typed, checked
from app.routers.console.pages import page_router, redirect, render
from app.routers.http.deps import CallerDep, ServicesDep
from app.schemas.console import ConfirmForm, DryRun, RefreshForm
from app.services.console.previews import Previews
from app.services.container import Services
from app.values.epochs import Mode
from app.values.rollouts import RefreshOut, RefreshRequest
from app.values.sessions import DEFAULT

router = page_router()

FEW_TURNS = 30
"""With fewer turns on a version, the comparison comes with a warning."""

_FIELDS = dict.fromkeys(RefreshForm.model_fields, "") | {"profile": DEFAULT, "mode": Mode.NEXT_TURN.value}


@router.get("/console/refresh")
async def form(request: Request, services: ServicesDep) -> Response:
    return await _form_page(request, services, request.query_params)


@router.post("/console/refresh")
async def refresh(request: Request, services: ServicesDep, caller: CallerDep, typed: Typed) -> Response:
    previews, outdated = Previews(services, services.refreshes), None
    shown = None if "dry_run" in typed else checked(ConfirmForm, typed).previewed
    fields = (shown.fields if shown else {}) | {
        name: typed[name].strip() for name in _FIELDS if name in typed
    }
    try:
        asked = await _asked(services, fields)
        if shown is not None:
            try:
                if fields != shown.fields:
                    raise Conflict("preview_outdated", "The form changed after the dry run.")
                epoch = await previews.confirm(caller, asked, shown.preview())
                return redirect(request, f"/console/refresh/{epoch}")
            except Conflict as conflict:
                outdated = Conflict(conflict.code, f"{conflict.detail} Nothing was recorded. Check this one.")
        report, found = await previews.dry_run(caller, asked)
    except Problem as problem:
        return await _form_page(request, services, fields, problem)
    shown = DryRun(fields=fields, version=found.version, newest_epoch=found.newest_epoch)
    return await _form_page(request, services, fields, outdated, report, shown)


@router.get("/console/refresh/{epoch}")
async def progress(request: Request, services: ServicesDep, epoch: int) -> Response:
    rollout = await services.refreshes.progress.of(epoch)
    return render(request, "rollout.html", rollout=rollout, few_turns=FEW_TURNS)


async def _asked(services: Services, fields: Mapping[str, str]) -> RefreshRequest:
    """Turn the form into a request. Part of a session's id is enough, if only one session matches it."""
    asked = checked(RefreshForm, fields).request()
    if asked.session_id is None:
        return asked
    found = await services.insights.sessions(asked.session_id, None, 2)
    return asked.replace(session_id=found[0].id, profile=found[0].profile) if len(found) == 1 else asked


async def _form_page(
    request: Request,
    services: Services,
    typed: Mapping[str, str],
    problem: Problem | None = None,
    report: RefreshOut | None = None,
    shown: DryRun | None = None,
) -> Response:
    return render(
        request,
        "refresh.html",
        problem=problem,
        form={name: typed.get(name, default) for name, default in _FIELDS.items()},
        profiles=await services.insights.profiles(),
        report=report,
        previewed=shown and shown.model_dump_json(),
        epochs=await services.insights.epochs(),
    )
