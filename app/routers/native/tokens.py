"""Short-lived tokens, so that a browser needs no API key."""

from fastapi import Response

from app.routers.http.deps import CallerDep, Id, ServicesDep
from app.routers.http.routing import ApiRequest, api_router, bearer
from app.schemas.tokens import TokenIn, TokenOut
from app.values.replies import moment

router = api_router("tokens")


@router.post("/sessions/{session_id}/tokens", status_code=201)
async def create_token(
    session_id: Id, http: ApiRequest, response: Response, body: TokenIn | None = None
) -> TokenOut:
    """Issue a token that can read this session and send it turns, on the routes with `x-session-token`."""
    body = body or TokenIn()
    token, expires_at = await http.services.access.issue(
        http.caller, bearer(http), session_id, body.expires_in, may_approve=body.approve
    )
    response.headers["Cache-Control"] = "no-store"
    return TokenOut(token=token, session_id=session_id, expires_at=moment(expires_at))


@router.delete("/sessions/{session_id}/tokens", status_code=204)
async def revoke_tokens(session_id: Id, services: ServicesDep, caller: CallerDep) -> None:
    """Revoke all of this session's tokens."""
    await services.access.revoke(caller, session_id)
