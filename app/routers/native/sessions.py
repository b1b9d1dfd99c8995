"""Sessions, and what can be done to one between turns."""

from operator import attrgetter
from typing import Literal

from app.errors import Problem
from app.routers.http.deps import PAGE, AdminDep, CallerDep, Cursor, Filter, Id, Limit, ServicesDep
from app.routers.http.routing import FOR_BROWSERS, FOR_USERS, api_router
from app.schemas.common import Page, page_of
from app.schemas.sessions import (
    CompactedOut,
    ForkIn,
    PromptOut,
    RewindIn,
    SessionIn,
    SessionOut,
    SessionPatch,
)
from app.schemas.tools import ReloadIn, ToolChangesOut, tools_of
from app.schemas.turns import NoticeOut
from app.services.prefix.setup_changes import SetupChange
from app.services.sessions.service import activity_cursor

router = api_router("sessions")


@router.post("/sessions", status_code=201, openapi_extra=FOR_USERS)
async def create_session(
    services: ServicesDep, caller: CallerDep, body: SessionIn | None = None
) -> SessionOut:
    new = (body or SessionIn()).new()
    return SessionOut.of(await services.sessions.create(caller, new))


@router.get("/sessions", response_model=Page[SessionOut], openapi_extra=FOR_USERS)
async def list_sessions(
    services: ServicesDep,
    caller: CallerDep,
    profile: Filter = None,
    user: Filter = None,
    status: Literal["open", "ended"] | None = None,
    version: Filter = None,
    key: Filter = None,
    order: Literal["created", "activity"] = "created",
    limit: Limit = PAGE,
    cursor: Cursor = None,
) -> object:
    """List sessions, newest first, or with `order=activity` by their latest message. Users get their own."""
    if caller.browser and (version or key):
        raise Problem(403, "token_not_allowed", "A browser may not filter by version or key.")
    filters = {"profile": profile, "user": user, "status": status, "version": version, "key": key}
    by_activity = order == "activity"
    found = await services.sessions.page(caller, cursor, limit + 1, by_activity=by_activity, **filters)
    return page_of(found, limit, SessionOut.of, activity_cursor if by_activity else attrgetter("id"))


@router.get("/sessions/{session_id}", openapi_extra=FOR_BROWSERS)
async def get_session(session_id: Id, services: ServicesDep, caller: CallerDep) -> SessionOut:
    return SessionOut.of(await services.sessions.get(caller, session_id))


@router.patch("/sessions/{session_id}", openapi_extra=FOR_USERS)
async def update_session(
    session_id: Id, body: SessionPatch, services: ServicesDep, caller: CallerDep
) -> SessionOut:
    return SessionOut.of(await services.edits.change(caller, session_id, body.change()))


@router.delete("/sessions/{session_id}", status_code=204, openapi_extra=FOR_USERS)
async def delete_session(session_id: Id, services: ServicesDep, caller: CallerDep) -> None:
    """Stop the session's turns and erase it."""
    await services.sessions.delete(caller, session_id)


@router.post("/sessions/{session_id}/end")
async def end_session(session_id: Id, services: ServicesDep, caller: CallerDep) -> SessionOut:
    """End the session, so that it takes no more turns. Its transcript is kept."""
    return SessionOut.of(await services.sessions.end(caller, session_id))


@router.get("/sessions/{session_id}/notices", response_model=Page[NoticeOut], openapi_extra=FOR_BROWSERS)
async def list_notices(
    session_id: Id, services: ServicesDep, caller: CallerDep, limit: Limit = PAGE, cursor: Cursor = None
) -> object:
    notices = await services.sessions.notices(caller, session_id, cursor, limit + 1)
    return page_of(notices, limit, NoticeOut.model_validate, lambda notice: notice.id)


@router.get("/sessions/{session_id}/prompt")
async def get_prompt(session_id: Id, services: ServicesDep, caller: AdminDep) -> PromptOut:
    """Get the session's stored system prompt, tools and settings, and their pending changes. Admins only."""
    return PromptOut.of(await services.maintenance.prompt(caller, session_id))


@router.post("/sessions/{session_id}/compact", response_model=CompactedOut)
async def compact_session(session_id: Id, services: ServicesDep, caller: CallerDep) -> object:
    return await services.maintenance.compact(caller, session_id)


@router.post("/sessions/{session_id}/fork", status_code=201)
async def fork_session(
    session_id: Id, services: ServicesDep, caller: CallerDep, body: ForkIn | None = None
) -> SessionOut:
    return SessionOut.of(await services.branches.fork(caller, session_id, body.turn_id if body else None))


@router.post("/sessions/{session_id}/rewind")
async def rewind_session(
    session_id: Id, body: RewindIn, services: ServicesDep, caller: CallerDep
) -> SessionOut:
    return SessionOut.of(await services.branches.rewind(caller, session_id, body.turn_id))


@router.post("/sessions/{session_id}/tools/reload", response_model=ToolChangesOut)
async def reload_tools(
    session_id: Id, services: ServicesDep, caller: CallerDep, body: ReloadIn | None = None
) -> object:
    """Update the session's tools now. If they change, that costs one cache break."""
    body = body or ReloadIn()
    toolsets = None if body.toolsets is None else tuple(body.toolsets)
    setup_change = SetupChange(tools=tools_of(body.tools), toolsets=toolsets)
    return await services.maintenance.reload_tools(caller, session_id, setup_change)
