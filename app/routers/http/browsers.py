"""Decides who a browser is on a route, and holds its request to what a browser may send."""

import hashlib
from collections.abc import Sequence
from typing import Any, get_args

from fastapi import Request

from app.errors import InvalidToken, Problem
from app.schemas.sessions import SessionIn, SessionPatch
from app.schemas.turns import FeedbackIn, RegenerateIn, TurnIn
from app.schemas.warming import WarmIn
from app.services.access import Access
from app.values.base import dumps
from app.values.sessions import Browser, Caller

_FIELDS: dict[object, tuple[str, ...]] = {
    SessionIn: ("profile", "title", "user"),
    SessionPatch: ("title",),
    TurnIn: ("approvals", "client_id", "input", "on_busy", "stream", "tool_results"),
    RegenerateIn: ("client_id", "discard_later", "input", "on_busy", "stream"),
    WarmIn: ("input",),
    FeedbackIn: ("comment", "score"),
}
"""What a browser may set in each body. The rest is for the application to decide."""


async def candidates(access: Access, request: Request, token: str, *, for_sessions: bool) -> Sequence[Caller]:
    """Return who a token's holder may be on this route, which takes session tokens if it is `for_sessions`.

    There are several only if the path names neither a session nor a profile.
    """
    callers = await access.browsers(token)
    if not for_sessions:
        callers = [caller for caller in callers if caller.browser and caller.browser.session_id is None]
    if not callers:
        raise InvalidToken
    if (profile := request.path_params.get("profile")) is not None:
        callers = [caller for caller in callers if caller.browser and caller.browser.profile == profile]
    if not callers:
        detail = "This token is valid, but for another profile. Check the name in the path, and its [users]."
        raise InvalidToken(detail)
    if (session_id := request.path_params.get("session_id")) is not None:
        return [await access.owner_among(callers, session_id)]
    return callers


def keep_keys_apart(request: Request, browser: Browser) -> None:
    """Bind an idempotency key to the session or the user, since a tenant's keys are all in one pool."""
    scope = request.path_params.get("session_id", "").encode() or dumps((browser.profile, browser.user))
    request.scope["headers"] = [
        (name, hashlib.sha256(scope + value).hexdigest().encode() if name == b"idempotency-key" else value)
        for name, value in request.scope["headers"]
    ]


def check_fields(browser: Browser, annotation: object, body: dict[str, Any]) -> None:
    """Refuse what only the application may set. `annotation` is the body's model, which may be optional."""
    model = next(iter(get_args(annotation)), annotation)
    # A null means "not set", except in a patch, where it clears the field.
    given = {name: value for name, value in body.items() if value is not None or model is SessionPatch}
    if others := given.keys() - _FIELDS[model]:
        detail = f"A browser may send only {', '.join(_FIELDS[model])}; not {min(others)[:80]}."
        raise Problem(403, "token_not_allowed", detail)
    if "approvals" in given:
        browser.require_approver()
    browser.require_own(user=given.get("user"), profile=given.get("profile"))
