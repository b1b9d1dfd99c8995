"""Short-lived tokens, so that a browser needs no API key."""

from fastapi import Response
from starlette.routing import Match
from starlette.types import Scope

from app.routers.http.deps import CallerDep, Id, ServicesDep, UserName
from app.routers.http.routing import ApiRequest, ApiRoute, api_router, bearer
from app.schemas.tokens import TokenIn, TokenOut, UserTokenIn, UserTokenOut
from app.values.replies import moment
from app.values.sessions import Browser


class _NoSkill(ApiRoute):
    """Leaves alone the routes of a learned skill named "tokens", since a user's name may hold a slash."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope.get("raw_path", b"").partition(b"/users/")[2].endswith(b"/skills/tokens"):
            return Match.NONE, {}
        return super().matches(scope)


router = api_router("tokens", _NoSkill)


@router.post("/sessions/{session_id}/tokens", status_code=201)
async def create_token(
    session_id: Id, http: ApiRequest, response: Response, body: TokenIn | None = None
) -> TokenOut:
    """Issue a token that can read this session and send it turns, on the routes with `x-session-token`."""
    body = body or TokenIn()
    token, expires_at = await http.services.access.issue_for_session(
        http.caller, bearer(http), session_id, body.expires_in, may_approve=body.approve
    )
    response.headers["Cache-Control"] = "no-store"
    return TokenOut(token=token, session_id=session_id, expires_at=moment(expires_at))


@router.delete("/sessions/{session_id}/tokens", status_code=204)
async def revoke_tokens(session_id: Id, services: ServicesDep, caller: CallerDep) -> None:
    """Revoke all of this session's tokens."""
    await services.access.revoke_for_session(caller, session_id)


@router.post("/users/{user:path}/tokens", status_code=201)
async def create_user_token(
    user: UserName, http: ApiRequest, response: Response, body: UserTokenIn | None = None
) -> UserTokenOut:
    """Issue a token for this user's own sessions on one profile, on the routes with `x-user-token`."""
    body = body or UserTokenIn()
    browser = Browser(user, body.profile, may_approve=body.approve)
    token, expires_at = await http.services.access.issue_for_user(
        http.caller, bearer(http), browser, body.expires_in
    )
    response.headers["Cache-Control"] = "no-store"
    return UserTokenOut(token=token, user=user, profile=body.profile, expires_at=moment(expires_at))


@router.delete("/users/{user:path}/tokens", status_code=204)
async def revoke_user_tokens(user: UserName, services: ServicesDep, caller: CallerDep) -> None:
    """Revoke this user's tokens on every profile, and the tokens of their sessions. A JWT is not affected."""
    await services.access.revoke_for_user(caller, user)
