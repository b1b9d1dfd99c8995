"""Calls a route's function without FastAPI's dependency solver, which would take a tenth of a turn's time.

The solver works out anew at each request what kind of parameter each one is. Here that is done once.
"""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_ABSENT = object()


def direct(route: APIRoute, solver: Handler) -> Handler:
    """Return a handler that validates the route's parameters and calls it, or else FastAPI's own, `solver`.

    The route must ask only for the request and its parts, and be annotated to return a `Response`. One with
    a dependency, such as the check for an admin, goes to `solver`, and so does any request with a query.
    """
    needs, signature = route.dependant, inspect.signature(route.endpoint)
    fields = [
        *((field, ("path", field.alias)) for field in needs.path_params),
        *((field, ("query", field.alias)) for field in needs.query_params),
        *((field, ("header", field.alias)) for field in needs.header_params),
        *((field, ("body",)) for field in needs.body_params[:1]),
    ]
    names = {needs.request_param_name, *(field.name for field, _ in fields)}
    if needs.dependencies or signature.return_annotation is not Response or names != {*signature.parameters}:
        return solver

    async def handle(request: Request) -> Response:
        if request.scope["query_string"]:
            return await solver(request)
        values, errors = {needs.request_param_name or "": request}, []
        for field, place in fields:
            if (given := await _given(request, *place)) is not _ABSENT:
                values[field.name], faults = field.validate(given, loc=place)
                errors += faults
            elif field.field_info.is_required():
                return await solver(request)  # which words the error
            else:
                values[field.name] = field.default
        if errors:
            raise RequestValidationError(errors)
        response: Response = await route.endpoint(**values)
        return response

    return handle


async def _given(request: Request, part: str, name: str = "") -> object:
    if part == "path":
        return request.path_params[name]
    if part == "header":
        return request.headers.get(name, _ABSENT)
    return await request.json() if part == "body" and await request.body() else _ABSENT
