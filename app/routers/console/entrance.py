"""The console's routes that need no sign-in: signing in and out, and the static files."""

import re
from importlib import resources
from urllib.parse import quote

from fastapi import Request, Response

from app.errors import NotFound, Problem
from app.routers.console.forms import Typed
from app.routers.console.pages import (
    COOKIE,
    SIGN_IN_FIELDS,
    OpenRoute,
    page_router,
    redirect,
    root_of,
    sign_in_page,
)
from app.routers.http.deps import ServicesDep
from app.services.console.sign_ins import LIFETIME, SignIns

router = page_router(OpenRoute)

_FILES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_SECTIONS = r"(sessions|usage|breaks|advice|refresh|rehearsals|chat|keys)[\w/]*|profiles(/[\w%][\w%.-]*)?"
_OWN_PAGE = re.compile(rf"/(console/({_SECTIONS}))?(\?[!-~]*)?", re.ASCII)


@router.get("/console")
@router.get("/console/")
@router.get("/console/sign-in")
async def home(request: Request) -> Response:
    return redirect(request, "/")


@router.post("/console/sign-in")
async def sign_in(request: Request, services: ServicesDep, typed: Typed) -> Response:
    then = typed["then"] if _OWN_PAGE.fullmatch(typed.get("then", "")) else "/"
    # After a 307 the browser posts the same fields to the page that they were meant for.
    response = redirect(request, then, 307 if typed.keys() - SIGN_IN_FIELDS and then != "/" else 303)
    if services.access.open:
        return response
    sign_ins = SignIns(services, services.access)
    try:
        admin, token = await sign_ins.begin(typed.get("key", "").strip())
    except Problem as problem:
        return sign_in_page(request, problem, then, typed)
    request.state.caller = admin
    if replaced := request.cookies.get(COOKIE):
        await sign_ins.end(replaced)
    # Behind a proxy that ends TLS, only the browser knows the scheme.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
    path = root_of(request) or "/"
    response.set_cookie(COOKIE, token, LIFETIME, path=path, secure=secure, httponly=True, samesite="strict")
    return response


@router.post("/console/sign-out")
async def sign_out(request: Request, services: ServicesDep) -> Response:
    if token := request.cookies.get(COOKIE):
        sign_ins = SignIns(services, services.access)
        request.state.caller = await sign_ins.resume(token)
        await sign_ins.end(token)
    response = redirect(request, "/")
    response.delete_cookie(COOKIE, root_of(request) or "/")
    return response


@router.get("/console/static/{name}")
def static(name: str) -> Response:
    if name not in _FILES:
        raise NotFound("file", name)
    content = (resources.files("app.routers.console") / "static" / name).read_bytes()
    return Response(content, headers={"Cache-Control": "max-age=600"}, media_type=_FILES[name])


@router.get("/console/{path:path}")
async def elsewhere(request: Request, path: str) -> Response:
    """Drop a trailing slash, or answer 404. This must come after every other route of the console."""
    if path.endswith("/"):
        return redirect(request, f"/console/{quote(path.rstrip('/'))}?{request.url.query}".removesuffix("?"))
    raise NotFound("page", f"/console/{path}")
