"""Writes errors as problem+json, or in the vendor's format on the routes that speak one."""

import difflib
import math
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from itertools import islice
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from app.errors import Invalid, Problem, anthropic_type
from app.values.base import dumps, replace_lone_surrogates

MAX_ERRORS = 10
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def anthropic_error(problem: Problem) -> dict[str, Any]:
    # Our 503 means what Anthropic's 529 does.
    error = _vendor_error(problem, anthropic_type(529 if problem.status == 503 else problem.status))
    return {"type": "error", "error": error | {"details": {"error_code": problem.code}}}


def openai_error(problem: Problem) -> dict[str, Any]:
    usual = "server_error" if problem.status >= 500 else "invalid_request_error"
    error = _vendor_error(problem, _OPENAI_TYPES.get(problem.status, usual))
    return {"error": error | {"param": problem.members.get("param"), "code": problem.code}}


def _vendor_error(problem: Problem, kind: str) -> dict[str, Any]:
    return {"type": kind, "message": replace_lone_surrogates(problem.detail)}


def problem_response(problem: Problem, path: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if problem.status == 401 else {}
    if problem.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(problem.retry_after))
    if path.startswith("/relay/") and "/v1/messages" in path:
        return Response(dumps(anthropic_error(problem)), problem.status, headers, "application/json")
    if path.startswith(("/v1/", "/relay/")):
        return Response(dumps(openai_error(problem)), problem.status, headers, "application/json")
    body = {
        "type": "about:blank",
        "title": HTTPStatus(problem.status).phrase,
        "status": problem.status,
        "code": problem.code,
        "detail": replace_lone_surrogates(problem.detail),
        **problem.members,
    }
    return Response(dumps(body), problem.status, headers, "application/problem+json")


def add_handlers(app: FastAPI) -> None:
    @app.exception_handler(Problem)
    async def problem(request: Request, error: Problem) -> Response:
        return problem_response(error, request.scope["path"])

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = [_fault(request, found) for found in islice(_relevant(error.errors()), MAX_ERRORS)]
        detail = "; ".join(f"{fault['field']}: {fault['message']}" for fault in faults)
        return await problem(request, Invalid("invalid_request", detail, errors=faults))

    @app.exception_handler(HTTPException)
    async def http(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
        detail = f"{error.detail}. The routes are listed at /openapi.json."
        response = await problem(request, Problem(error.status_code, code, detail))
        response.headers.update(error.headers or {})
        if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            response.headers["Allow"] = _allowed(request)
        return response

    @app.exception_handler(ClientDisconnect)
    async def left(request: Request, error: ClientDisconnect) -> Response:
        return await problem(request, Problem(400, "incomplete_body", "The body ended early."))


def _allowed(request: Request) -> str:
    """Return the methods of all the routes at this path. Starlette names only the first route's."""
    here = (route for route in request.app.routes if route.matches(request.scope)[0] is not Match.NONE)
    return ", ".join(sorted({method for route in here for method in route.methods}))


def _relevant(errors: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Drop the "not a string" error of a string-or-list field when the real error is inside its list."""
    entered = {error["loc"][:length] for error in errors for length in range(len(error["loc"]) - 1)}
    return (e for e in errors if e["loc"][-1] not in _BRANCHES or e["loc"][:-1] not in entered)


def _fault(request: Request, error: dict[str, Any]) -> dict[str, str]:
    # Pydantic puts the names of a union's branches in the path too.
    path = [str(step)[:80] for step in error["loc"][1:] if "[" not in str(step) and step not in _BRANCHES]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        body = getattr(request.scope.get("route"), "body_field", None)
        known = getattr(body and body.field_info.annotation, "model_fields", ())
        close = difflib.get_close_matches(path[-1], known, n=1) if len(path) == 1 else []
        message = f"unknown field; did you mean {close[0]}?" if close else "unknown field"
    return {"field": ".".join(path) or str(error["loc"][0]), "message": message}


_BRANCHES = ("str", "bool", "int", "float")
