"""The page on which admins list, make and revoke tenants' keys."""

from collections.abc import Mapping

from fastapi import Request, Response

from app.errors import Problem
from app.routers.console.forms import Typed, checked
from app.routers.console.pages import page_router, redirect, render
from app.routers.http import audit
from app.routers.http.deps import CallerDep, Cursor, Id, ServicesDep
from app.schemas.api_keys import KeyIn
from app.services.container import Services
from app.values.pages import split
from app.values.sessions import Caller

router = page_router()

_PAGE = 50


@router.get("/console/keys")
async def keys(
    request: Request, services: ServicesDep, caller: CallerDep, revoked: bool = False, before: Cursor = None
) -> Response:
    return await _page(request, services, caller, {}, revoked=revoked, before=before)


@router.post("/console/keys")
async def create(request: Request, services: ServicesDep, caller: CallerDep, typed: Typed) -> Response:
    try:
        form = checked(KeyIn, {name: typed.get(name, "").strip() for name in KeyIn.model_fields})
        key, text = await services.access.stored.create(caller, form.tenant, form.name, form.expires_in)
    except Problem as problem:
        return await _page(request, services, caller, typed, problem=problem)
    audit.note(request.scope, {"id": key.id})
    return render(request, "new_key.html", made=key, text=text)


@router.get("/console/keys/{key_id}/revoke")
async def ask_to_revoke(request: Request, services: ServicesDep, caller: CallerDep, key_id: Id) -> Response:
    return render(request, "revoke_key.html", found=await services.access.stored.get(caller, key_id))


@router.post("/console/keys/{key_id}/revoke")
async def revoke(request: Request, services: ServicesDep, caller: CallerDep, key_id: Id) -> Response:
    await services.access.stored.revoke(caller, key_id)
    return redirect(request, f"/console/keys/{key_id}/revoke")


async def _page(
    request: Request,
    services: Services,
    caller: Caller,
    typed: Mapping[str, str],
    *,
    revoked: bool = False,
    before: str | None = None,
    problem: Problem | None = None,
) -> Response:
    stored = services.access.stored
    shown, more = split(await stored.page(caller, before, _PAGE + 1, revoked=revoked), _PAGE)
    return render(
        request,
        "keys.html",
        problem=problem,
        form=typed,
        keys=shown,
        more=more,
        tenant=caller.tenant,
        revoked=revoked,
        required=stored.required,
        now=services.clock(),
    )
