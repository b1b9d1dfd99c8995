"""A profile's page, from which a change is rehearsed, rolled out and rolled back."""

from collections.abc import Mapping

from fastapi import Request, Response
from msgspec.structs import asdict

from app.errors import NotFound, Problem
from app.routers.console.forms import Typed, checked
from app.routers.console.pages import page_router, redirect, render
from app.routers.console.wording import profile_path
from app.routers.http.deps import CallerDep, Filter, Id, ServicesDep
from app.schemas.console import RehearsalForm
from app.services.console.profiles import Asked, ProfilePages
from app.services.container import Services
from app.values.rehearsals import RehearsalRequest
from app.values.sessions import DEFAULT, Caller

router = page_router()


@router.get("/console/profiles")
async def first(request: Request, services: ServicesDep) -> Response:
    names = await services.insights.profiles()
    return redirect(request, profile_path(DEFAULT if DEFAULT in names else next(iter(names), DEFAULT)))


@router.get("/console/profiles/{name}")
async def profile(
    request: Request,
    services: ServicesDep,
    caller: CallerDep,
    name: Id,
    version: Filter = None,
    against: Filter = None,
    votes: Filter = None,
    after: Filter = None,
) -> Response:
    return await _page(request, services, caller, name, Asked(version, against, votes, after), {})


@router.post("/console/profiles/{name}")
async def rehearse(
    request: Request, services: ServicesDep, caller: CallerDep, name: Id, typed: Typed, version: Filter = None
) -> Response:
    fields = {field: typed.get(field, "").strip() for field in RehearsalForm.model_fields} | {"profile": name}
    try:
        asked = checked(RehearsalForm, fields).request()
        started = await services.rehearsals.start(caller, asked, unless_running=True)
    except Problem as problem:
        return await _page(request, services, caller, name, Asked(version), fields, problem)
    return redirect(request, f"/console/rehearsals/{started.id}")


async def _page(
    request: Request,
    services: Services,
    caller: Caller,
    name: str,
    asked: Asked,
    typed: Mapping[str, str],
    problem: Problem | None = None,
) -> Response:
    profiles = await services.insights.profiles()
    if name not in profiles:
        raise NotFound("profile", name)
    return render(
        request,
        "profile.html",
        problem=problem,
        page=await ProfilePages(services, services.refreshes, services.rehearsals).page(caller, name, asked),
        profiles=profiles,
        asked=asdict(asked),
        form=typed,
        usual=RehearsalRequest(),
    )
