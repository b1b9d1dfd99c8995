"""The routes that export and import sessions, and erase a user."""

from typing import Annotated

from fastapi import Body
from starlette.routing import Match
from starlette.types import Scope

from app.routers.http.deps import CallerDep, Id, ServicesDep
from app.routers.http.routing import ApiRoute, api_router
from app.schemas.data import ImportIn, MessagesIn
from app.schemas.sessions import SessionOut
from app.services.data.exports import export
from app.values.export import SessionExport

router = api_router("data")


@router.get("/sessions/{session_id}/export")
async def export_session(session_id: Id, services: ServicesDep, caller: CallerDep) -> SessionExport:
    """Export the session, so that it can go on elsewhere. Only an admin gets the operator's prompt."""
    return await export(services, caller, session_id)


@router.post("/sessions/import", status_code=201)
async def import_session(
    body: Annotated[ImportIn, Body()], services: ServicesDep, caller: CallerDep
) -> SessionOut:
    """Continue an exported session, under its own id if that is free, or start one from messages."""
    if isinstance(body, list):
        body = MessagesIn(messages=body)
    if isinstance(body, MessagesIn):
        return SessionOut.of(await services.sessions.create(caller, body.new()))
    return SessionOut.of(await services.importer.load(caller, body))


async def erase_user(user: Id, services: ServicesDep, caller: CallerDep) -> None:
    """Erase the user's sessions, memory and learned skills in one tenant. Doing it twice is harmless."""
    await services.eraser.erase_user(caller, user)


class _OneName(ApiRoute):
    """Matches one path segment. A name may hold an escaped slash, while a plain one starts a longer route."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if b"/" in scope["raw_path"].partition(b"/users/")[2]:
            return Match.NONE, {}
        return super().matches(scope)


router.add_api_route(
    "/users/{user:path}", erase_user, methods=["DELETE"], status_code=204, route_class_override=_OneName
)
