"""What every API route does first: identify the caller, and only then read the body as JSON."""

import json
import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from app.errors import Invalid, Problem
from app.services.container import Services
from app.settings import Settings
from app.values.base import loads

FOR_BROWSERS = {"x-session-token": True}
"""As a route's `openapi_extra`: a session's short-lived token may use it."""

_NOT_STRUCTURE = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[^\[\]{}"]++', re.S)


class _ParsedRequest(Request):
    """Hands FastAPI a body that is parsed already, whatever its Content-Type said."""

    def __init__(self, request: Request, raw: bytes, parsed: Any) -> None:
        request.scope["headers"] = [
            header for header in request.scope["headers"] if header[0] != b"content-type"
        ]
        super().__init__(request.scope, request.receive)
        self._body, self._json = raw, parsed


class ApiRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        for_browsers = FOR_BROWSERS.items() <= (self.openapi_extra or {}).items()
        has_body = self.body_field is not None

        async def identified(request: Request) -> Response:
            services: Services = request.app.state.services
            scheme, _, credential = request.headers.get("authorization", "").partition(" ")
            session_id = request.path_params.get("session_id") if for_browsers else None
            request.state.caller = await services.access.identify(
                credential.strip() if scheme.lower() == "bearer" else None, session_id
            )
            if has_body:
                raw = await read_body(request, services.settings)
                request = _ParsedRequest(request, raw, parse_body(raw, services.settings) if raw else None)
            return await handle(request)

        return identified


def api_router(tag: str) -> APIRouter:
    return APIRouter(
        tags=[tag],
        route_class=ApiRoute,
        strict_content_type=False,
        generate_unique_id_function=lambda route: route.name,
    )


async def read_body(request: Request, settings: Settings) -> bytes:
    limit, declared = settings.max_body_bytes, request.headers.get("content-length", "")
    chunks, size = [], 0
    if not (declared.isdecimal() and int(declared) > limit):
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                break
        else:
            return b"".join(chunks)
    raise Problem(413, "body_too_large", f"The body is larger than the limit of {limit} bytes.")


def check_depth(raw: bytes, settings: Settings) -> None:
    limit = settings.max_json_depth
    if raw.count(b"{") + raw.count(b"[") <= limit:
        return
    depth = 0
    for bracket in _NOT_STRUCTURE.sub(b"", raw):
        depth += 1 if bracket in b"[{" else -1
        if depth > limit:
            raise Invalid("json_too_deep", f"The body's JSON is nested deeper than the limit of {limit}.")


def parse_body(raw: bytes, settings: Settings) -> Any:
    check_depth(raw, settings)
    try:
        return loads(raw)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}"
    except UnicodeError:
        cause = "it is not UTF-8"
    except (ValueError, RecursionError):
        cause = "it holds NaN, Infinity or a number that is out of range"
    raise Problem(400, "malformed_json", f"The body is not valid JSON: {cause}.")
