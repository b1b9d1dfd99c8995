"""Gives each request an id and its log lines, frees its bytes in flight, and turns a crash into a 500."""

import logging
import re
import time

from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import logs
from app.errors import Problem
from app.routers.http import audit
from app.routers.http.origins import LocalOnly, allow_listed_origins
from app.routers.http.problems import problem_response
from app.routers.http.revocation import WhileKeyWorks
from app.services.runtime.in_flight import current_hold
from app.settings import Settings
from app.values.base import new_id

logger = logging.getLogger("app.access")

_USABLE_ID = re.compile(rb"[\w.:-]{1,128}")
PROBES = ("/healthz", "/readyz", "/metrics")


def add_middleware(app: FastAPI, settings: Settings) -> None:
    """Add the middleware that the settings call for, innermost first."""
    if settings.has_keys:
        app.add_middleware(WhileKeyWorks, app.state.services.access.stored.ring)
    else:
        app.add_middleware(LocalOnly, settings)
    app.add_middleware(RequestLog)
    if settings.cors_origins:
        allow_listed_origins(app, settings)


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        request_id = given.decode() if _USABLE_ID.fullmatch(given) else new_id("req")
        logs.request_id.set(request_id)
        for inherited in (current_hold, logs.tenant, logs.profile):
            inherited.set(None)  # a connection may pass its last request's context on
        started, status, whole_reply = time.perf_counter(), 0, b""

        async def send_with_id(message: Message) -> None:
            nonlocal status, whole_reply
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = message.get("headers", ())
                if not any(
                    name == b"x-request-id" for name, _ in headers
                ):  # a relayed reply has the provider's
                    message["headers"] = [*headers, (b"x-request-id", request_id.encode())]
            elif not message.get("more_body"):
                whole_reply = message.get("body", b"")
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception:
            logger.exception("request failed on a fault in the service")
            if not status:
                problem = Problem(
                    500, "internal_error", f"The service failed. Its log has the cause: {request_id}."
                )
                await problem_response(problem, scope["path"])(scope, receive, send_with_id)
        finally:
            if hold := current_hold.get():
                hold.release()
            if audit.is_action(scope):
                audit.record(scope, status, whole_reply)
        # The route's template, since a path may hold a user's name.
        route = getattr(scope.get("route"), "path", None)
        fields = {
            "method": scope["method"],
            "route": route,
            "status": status,
            "ms": round((time.perf_counter() - started) * 1000, 1),
        }
        if key_id := getattr(scope.get("state", {}).get("caller"), "key_id", None):
            fields["key_id"] = key_id
        logger.log(logging.DEBUG if route in PROBES else logging.INFO, "request", extra={"fields": fields})
