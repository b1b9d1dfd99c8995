"""The base of every page: it refuses other sites' forms, identifies the admin, and answers in HTML."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute

from app.errors import Problem
from app.routers.console import figures, wording
from app.routers.console.forms import invalid, read_form
from app.routers.http.routing import Handler, acting_as, bearer
from app.services.console.sign_ins import SignIns
from app.services.container import Services
from app.values.base import replace_lone_surrogates
from app.values.sessions import Caller

if TYPE_CHECKING:
    from jinja2 import Environment

COOKIE = "warmprefix_console"
SIGN_IN_FIELDS = {"then", "account", "key"}

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # Under "no-referrer", a browser would blank the Origin of the console's own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class OpenRoute(APIRoute):
    async def admit(self, request: Request) -> None:
        if request.method == "POST" and _from_another_site(request):
            raise Problem(403, "cross_site_form", "This form was sent from another site. Nothing was done.")

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                await self.admit(request)
                response = await handle(request)
            except RequestValidationError as error:
                response = render(request, "problem.html", problem=invalid(error.errors()))
            except Problem as problem:
                if problem.status == 401:
                    response = await _sign_in(request, problem)
                else:
                    response = render(request, "problem.html", problem=problem)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return guarded


class AdminRoute(OpenRoute):
    for_admins = True

    async def admit(self, request: Request) -> None:
        await super().admit(request)
        request.state.caller = admin = await _admin(request)
        request.state.caller = acting_as(request, admin)


def page_router(route_class: type[OpenRoute] = AdminRoute) -> APIRouter:
    return APIRouter(route_class=route_class, include_in_schema=False)


def render(request: Request, template: str, *, problem: Problem | None = None, **context: object) -> Response:
    """Render a template. If the page shows a `problem`, the response has that problem's status."""
    if not hasattr(request.app.state, "templates"):
        request.app.state.templates = _templates()
    caller: Caller | None = getattr(request.state, "caller", None)
    html = request.app.state.templates.get_template(template).render(
        context,
        problem=problem,
        root=root_of(request),
        admin=caller and caller.admin,
        signed_in=getattr(request.state, "signed_in", False),
    )
    status = problem.status if problem else 200
    return HTMLResponse(
        replace_lone_surrogates(html), status, {"WWW-Authenticate": "Bearer"} if status == 401 else None
    )


def redirect(request: Request, path: str, status: int = 303) -> Response:
    return RedirectResponse(root_of(request) + path, status)


def root_of(request: Request) -> str:
    """Return the path under which a proxy serves the service."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def _from_another_site(request: Request) -> bool:
    """Tell whether a browser posted from another site. Other clients pass: they send no cookie unasked."""
    if (site := request.headers.get("sec-fetch-site")) is not None:
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def _admin(request: Request) -> Caller:
    services: Services = request.app.state.services
    sign_ins = SignIns(services, services.access)
    key = bearer(request)
    if not key and (token := request.cookies.get(COOKIE)) and (caller := await sign_ins.resume(token)):
        request.state.signed_in = True
        return caller
    return await sign_ins.admin(key)


async def _sign_in(request: Request, problem: Problem) -> Response:
    """Show the sign-in page. It keeps a form that was being posted, and sends that on after the sign-in."""
    path = quote(request.scope["path"].removeprefix(root_of(request)))
    query = request.scope["query_string"].decode("latin-1")
    kept = {}
    if request.method == "POST":
        with suppress(Problem):
            kept = await read_form(request, request.app.state.services)
    return sign_in_page(request, problem, f"{path}?{query}" if query else path, kept)


def sign_in_page(request: Request, problem: Problem, then: str, typed: Mapping[str, str]) -> Response:
    kept = {name: value for name, value in typed.items() if name not in SIGN_IN_FIELDS}
    return render(request, "sign_in.html", problem=problem, then=then, kept=kept)


def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("app.routers.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"wording": wording, "comparison": figures}
    templates.filters |= {
        name: function
        for name, function in inspect.getmembers(wording, inspect.isfunction)
        if function.__module__ == wording.__name__
    }
    return templates
