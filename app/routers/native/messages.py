"""A session's transcript: reading it, adding to it, and fetching what was attached."""

from typing import Annotated

from fastapi import Path, Response

from app.routers.http.deps import PAGE, CallerDep, Cursor, Id, Limit, Order, ServicesDep, numeric
from app.routers.http.downloads import download
from app.routers.http.routing import FOR_BROWSERS, ApiRequest, api_router
from app.schemas.common import Page, page_of
from app.schemas.messages import MESSAGE_ID, MessageIn, MessageOut, number_of

router = api_router("sessions")

_ANY_FILE = {
    kind: {"schema": {"type": "string", "format": "binary"}} for kind in ("application/octet-stream", "*/*")
}


@router.get("/sessions/{session_id}/messages", response_model=Page[MessageOut], openapi_extra=FOR_BROWSERS)
async def list_messages(
    session_id: Id, http: ApiRequest, limit: Limit = PAGE, cursor: Cursor = None, order: Order = "asc"
) -> object:
    """List the transcript's messages, including those that a compaction has summarised."""
    lines = await http.services.sessions.messages(
        http.caller, session_id, numeric(cursor) or 0, limit + 1, newest_first=order == "desc"
    )
    return page_of(lines, limit, lambda line: MessageOut.of(session_id, line), lambda line: line.number)


@router.post("/sessions/{session_id}/messages", status_code=201)
async def add_message(
    session_id: Id, body: MessageIn, services: ServicesDep, caller: CallerDep
) -> MessageOut:
    """Add a message without calling the model, which sees it with the next turn."""
    return MessageOut.of(session_id, await services.edits.add_message(caller, session_id, body.value()))


@router.get(
    "/sessions/{session_id}/messages/{message_id}/attachments/{index}",
    response_class=Response,
    responses={200: {"content": _ANY_FILE}},
    openapi_extra=FOR_BROWSERS,
)
async def get_attachment(
    session_id: Id,
    message_id: Annotated[str, Path(pattern=MESSAGE_ID)],
    index: Annotated[int, Path(ge=0)],
    services: ServicesDep,
    caller: CallerDep,
) -> Response:
    """Download an inline attachment, with the bytes that were sent."""
    return download(await services.sessions.attachment(caller, session_id, number_of(message_id), index))
