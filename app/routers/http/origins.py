"""Decides which web pages may call the service."""

from functools import lru_cache

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from app.errors import Problem
from app.routers.http.problems import problem_response
from app.settings import Settings
from app.values.addresses import is_loopback


def _listed_origins(settings: Settings) -> list[str]:
    """Return the allowed origins as browsers write them."""
    return [origin.lower().rstrip("/") for origin in settings.cors_origins]


def allow_listed_origins(app: FastAPI, settings: Settings) -> None:
    """Turn CORS on, without credentials, so that the console's cookie works only on its own origin."""
    app.add_middleware(
        CORSMiddleware,
        allow_origins=_listed_origins(settings),
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["Retry-After", "X-Request-Id", "X-Session-Id", "X-Warmprefix-Dropped"],
    )


class LocalOnly:
    """Keeps other sites' pages in the operator's browser from using a service that has no keys.

    `Origin` reveals a foreign page. `Host` reveals one that has pointed its own name at loopback.
    """

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._hosts = {host.lower() for host in settings.allowed_hosts}
        self._origins = {origin.encode() for origin in _listed_origins(settings)}
        self._is_ours = lru_cache(maxsize=64)(self._names_this_service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (problem := self._refusal(dict(scope["headers"]))):
            await problem_response(problem, scope["path"])(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> Problem | None:
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if not self._is_ours(host):
            detail = "Without keys the service answers only to loopback names and WARMPREFIX_ALLOWED_HOSTS."
            return Problem(403, "foreign_host", detail)
        if origin is None or origin in self._origins or origin.partition(b"://")[2] == host.lower():
            return None
        # A form on a page that sends no referrer has the origin "null". No page can set this header.
        if headers.get(b"sec-fetch-site") == b"same-origin":
            return None
        detail = "Without keys the service answers only its own pages and those in WARMPREFIX_CORS_ORIGINS."
        return Problem(403, "foreign_origin", detail)

    def _names_this_service(self, header: bytes) -> bool:
        host = header.decode("latin-1").lower()
        name, _, port = host.rpartition(":")
        name = name if port.isdecimal() else host
        return is_loopback(name) or not self._hosts.isdisjoint((name, host))
