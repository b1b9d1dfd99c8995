"""Warming a session's prompt ahead of its next turn."""

from app.routers.http.deps import Id
from app.routers.http.routing import FOR_BROWSERS, ApiRequest, api_router
from app.schemas.options import OptionsIn
from app.schemas.warming import KeyedWarmIn, WarmIn, WarmOut

router = api_router("turns")


@router.post("/sessions/{session_id}/warm", openapi_extra=FOR_BROWSERS)
async def warm_session(session_id: Id, http: ApiRequest, body: WarmIn | None = None) -> WarmOut:
    """Have the next turn's prompt read now. It is safe to ask on every focus or keystroke."""
    body = body or WarmIn()
    if http.caller.browser is not None:  # its turn can have no options, whatever the last one had
        body = body.model_copy(update={"options": OptionsIn()})
    return WarmOut.of(await http.services.warmings.warm(http.caller, session_id, body.next_turn()))


@router.post("/warm")
async def warm_by_key(body: KeyedWarmIn, http: ApiRequest) -> WarmOut:
    """Warm the session that a conversation key's next turn will go to, which is made if there is none."""
    return WarmOut.of(await http.services.warmings.warm_key(http.caller, body.new(), body.next_turn()))
