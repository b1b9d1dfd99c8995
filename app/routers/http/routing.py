"""The base of every API route, which identifies the caller and only then reads the body as JSON."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, get_args

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from app import logs
from app.errors import Invalid, InvalidToken, NotFound
from app.routers.http import audit, browsers
from app.routers.http.bodies import hold_structure, read_body
from app.routers.http.deps import require_admin
from app.routers.http.direct import Handler as Handler
from app.routers.http.direct import direct
from app.routers.http.parsing import check_faults, parse_body
from app.routers.http.queries import QueryNames
from app.routers.http.views import narrowed_errors, narrowed_reply
from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE
from app.services.access import Access, on_profile
from app.services.container import Services
from app.services.runtime.in_flight import paced
from app.values.sessions import Caller

FOR_USERS = {"x-user-token": True}
"""The `openapi_extra` of a route that takes a JWT or a user token. `views` narrows its replies.

If its path has `{profile}`, the route decides what it takes and shows, and only its errors are narrowed.
"""
FOR_BROWSERS = FOR_USERS | {"x-session-token": True}
"""The `openapi_extra` of a route that a session token may use too."""


class ApiRequest(Request):
    """A request whose caller is known, and whose body is parsed already, whatever its Content-Type said.

    The routes that run turns take this in place of dependencies, so that `direct` can call them.
    """

    def __init__(self, request: Request, services: Services, caller: Caller, raw: bytes, parsed: Any) -> None:
        request.scope["headers"] = [
            header for header in request.scope["headers"] if header[0] != b"content-type"
        ]
        super().__init__(request.scope, request.receive)
        self.services, self.caller = services, caller
        self._raw, self._parsed = raw, parsed

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._parsed


class ApiRoute(APIRoute):
    checks_query: ClassVar[bool] = True
    knows_browsers: ClassVar[bool] = True
    """Whether it tells a JWT from a key, which matters on a service that takes anything for a key."""

    def is_marked(self, mark: dict[str, bool]) -> bool:
        return mark.items() <= (self.openapi_extra or {}).items()

    @cached_property
    def for_admins(self) -> bool:
        return any(dependency.call is require_admin for dependency in self.dependant.dependencies)

    @property
    def is_narrowed(self) -> bool:
        """Whether a browser's fields and replies are held to the lists in `browsers` and `views`."""
        return self.is_marked(FOR_USERS) and "profile" not in self.param_convertors

    @cached_property
    def body_names(self) -> set[str]:
        """The fields of the body's model, which may be optional."""
        kind = self.body_field.field_info.annotation if self.body_field else None
        return {name for model in (kind, *get_args(kind)) for name in getattr(model, "model_fields", ())}

    def get_route_handler(self) -> Handler:
        handle, is_narrowed = direct(self, super().get_route_handler()), self.is_narrowed
        for_users, for_sessions = self.is_marked(FOR_USERS), self.is_marked(FOR_BROWSERS)
        for_event_source = for_users and self.path.endswith("/events")
        query = QueryNames(self, "tenant", *["access_token"] * for_event_source)

        async def identified(request: Request) -> Response:
            access: Access = request.app.state.services.access
            credential = bearer(request)
            # EventSource sets no header. URLs get logged, so no API key is taken from one.
            token = credential or (request.query_params.get("access_token") if for_event_source else None)
            if not (token and self.knows_browsers and await access.is_token(token)):
                return await answer(request, [await access.identify(credential)])
            if not for_users:
                raise InvalidToken
            callers = await browsers.candidates(access, request, token, for_sessions=for_sessions)
            with narrowed_errors():
                response = await answer(request, callers)
            return narrowed_reply(response, self.response_model) if is_narrowed else response

        async def answer(request: Request, callers: Sequence[Caller]) -> Response:
            services: Services = request.app.state.services
            request.state.caller = callers[0]  # an admin's action is logged even if its tenant is refused
            request.state.callers = callers = [acting_as(request, caller) for caller in callers]
            request.state.caller = callers[0]
            logs.tenant.set(callers[0].tenant)
            if self.checks_query and request.scope["query_string"]:
                query.check(request)
                audit.note(request.scope, request.query_params)
            if self.body_field is None:
                return await handle(self._ready(request, b"", None))
            return await self.with_body(handle, request, await read_body(request, services.settings))

        return identified

    async def with_body(self, handle: Handler, request: Request, raw: bytes) -> Response:
        assert self.body_field is not None
        hold_structure(raw)
        async with paced():
            parsed = parse_body(raw, request.app.state.services.settings) if raw else None
            check_faults(raw, parsed, self.body_field.field_info.annotation)
        raw = raw[:1]  # FastAPI asks only whether there was a body, and the rest can be freed
        return await handle(self._ready(request, raw, parsed))

    def _ready(self, request: Request, raw: bytes, parsed: Any) -> ApiRequest:
        """Return what the route's function gets. Only now is it certain which profile a user means."""
        state = request.state
        if state.caller.browser is not None:
            named = parsed if isinstance(parsed, dict) else request.query_params
            state.caller = on_profile(state.callers, named.get("profile"))
            logs.tenant.set(state.caller.tenant)
            browsers.keep_keys_apart(request, state.caller.browser)
            if self.is_narrowed and self.body_field and isinstance(parsed, dict):
                browsers.check_fields(state.caller.browser, self.body_field.field_info.annotation, parsed)
        audit.note_asked(request.scope, parsed, self.body_names)
        return ApiRequest(request, request.app.state.services, state.caller, raw, parsed)


def api_router(tag: str, route_class: type[ApiRoute] = ApiRoute) -> APIRouter:
    return APIRouter(
        tags=[tag],
        route_class=route_class,
        strict_content_type=False,
        generate_unique_id_function=lambda route: route.name,
    )


def bearer(request: Request) -> str | None:
    for name, value in request.scope["headers"]:
        if name == b"authorization":
            return (
                str(value[7:].strip().decode(errors="replace")) if value[:7].lower() == b"bearer " else None
            )
    return None


def acting_as(request: Request, caller: Caller) -> Caller:
    tenant = request.query_params.get("tenant") if request.scope["query_string"] else None
    if tenant is None or tenant == caller.tenant:
        return caller
    if len(tenant) > MAX_NAME_LENGTH or not re.fullmatch(PRINTABLE, tenant):
        raise Invalid("invalid_request", f"tenant: must be 1 to {MAX_NAME_LENGTH} printable characters.")
    if caller.admin is None:
        raise NotFound("tenant", tenant)
    return caller.replace(tenant=tenant)
