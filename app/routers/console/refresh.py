"""The refresh form, which shows a dry run before it records anything, a rollout's page and its rollback."""

from collections.abc import Mapping

from fastapi import Request, Response

from app.errors import Conflict, Problem
from app.routers.console.forms import Typed, checked
from app.routers.console.pages import page_router, redirect, render
from app.routers.console.wording import profile_path
from app.routers.http import audit
from app.routers.http.deps import CallerDep, ServicesDep
from app.schemas.console import MARGINS, ConfirmForm, DryRun, RefreshForm, RollbackForm
from app.services.console.previews import Previews
from app.services.console.rollouts import Rollouts
from app.services.container import Services
from app.services.refresh.guarded.plans import plan_of
from app.values.epochs import Mode
from app.values.guarded import Plan
from app.values.rollouts import RefreshRequest
from app.values.sessions import DEFAULT

router = page_router()

_NAMES = (*RefreshForm.model_fields.keys() - {"dry_run", "guard"}, *MARGINS)
_FIELDS = dict.fromkeys(_NAMES, "") | {"profile": DEFAULT, "mode": Mode.NEXT_TURN.value}


@router.get("/console/refresh")
async def form(request: Request) -> Response:
    return _form_page(request, request.query_params)


@router.post("/console/refresh")
async def refresh(request: Request, services: ServicesDep, caller: CallerDep, typed: Typed) -> Response:
    previews, outdated = Previews(services, services.guarded), None
    shown = None if "dry_run" in typed else checked(ConfirmForm, typed).previewed
    fields = (shown.fields if shown else _FIELDS) | {
        name: typed[name].strip() for name in _FIELDS if name in typed
    }
    try:
        asked = await _asked(services, fields)
        if shown is not None:
            try:
                if fields != shown.fields:
                    raise Conflict("preview_outdated", "The form changed after the dry run.")
                epoch = await previews.confirm(caller, asked, shown.preview())
                audit.note(request.scope, fields | {"version": shown.version, "epoch": epoch})
                return _follow(request, asked.profile or DEFAULT, epoch if asked.session_id else None)
            except Conflict as conflict:
                outdated = Conflict(conflict.code, f"{conflict.detail} Nothing was recorded. Check this one.")
        audit.note(request.scope, fields | {"dry_run": True})
        report, found = await previews.dry_run(caller, asked)
        plan = plan_of(asked)
        whole = await previews.all_steps(caller, asked) if plan else report
    except Problem as problem:
        return _form_page(request, fields, problem)
    shown = DryRun(fields=fields, version=found.version, newest_epoch=found.newest_epoch)
    return _form_page(request, fields, outdated, report=report, whole=whole, plan=plan, shown=shown)


@router.get("/console/refresh/{epoch}")
async def progress(request: Request, services: ServicesDep, caller: CallerDep, epoch: int) -> Response:
    view = await Rollouts(services, services.refreshes).view(caller, epoch)
    return render(request, "rollout.html", view=view)


@router.post("/console/refresh/{epoch}/rollback")
async def roll_back(
    request: Request, services: ServicesDep, caller: CallerDep, epoch: int, typed: Typed
) -> Response:
    rollouts, shown = Rollouts(services, services.refreshes), checked(RollbackForm, typed)
    try:
        done = await rollouts.roll_back(caller, epoch, shown.version, set(shown.withdrawn.split()))
    except Conflict as conflict:
        problem = Conflict(conflict.code, f"{conflict.detail} This click changed nothing.")
        return render(request, "rollout.html", problem=problem, view=await rollouts.view(caller, epoch))
    audit.note(request.scope, {"profile": done.profile, "version": done.version, "epoch": done.epoch})
    return _follow(request, done.profile, done.epoch if done.session_id else None)


def _follow(request: Request, profile: str, of_one_session: int | None) -> Response:
    """Go to the profile's page, which shows its newest refresh, or to the page of one session's refresh."""
    return redirect(
        request, f"/console/refresh/{of_one_session}" if of_one_session else profile_path(profile)
    )


async def _asked(services: Services, fields: Mapping[str, str]) -> RefreshRequest:
    """Turn the form into a request. Part of a session's id is enough, if only one session matches it."""
    asked = checked(RefreshForm, fields).request()
    if asked.session_id is None:
        return asked
    found = await services.insights.sessions(asked.session_id, None, 2)
    return asked.replace(session_id=found[0].id, profile=found[0].profile) if len(found) == 1 else asked


def _form_page(
    request: Request, typed: Mapping[str, str], problem: Problem | None = None, **dry_run: object
) -> Response:
    form = {name: typed.get(name, default) for name, default in _FIELDS.items()}
    return render(request, "refresh.html", problem=problem, form=form, usual=Plan(steps=()), **dry_run)
