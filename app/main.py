"""Builds the application."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp

from app import __version__
from app.errors import Problem, StartupError
from app.providers import Transport
from app.routers import console
from app.routers.ai_sdk import routes as ai_sdk
from app.routers.chat_completions import routes as chat_completions
from app.routers.http.middleware import add_middleware
from app.routers.http.openapi import describe
from app.routers.http.problems import add_handlers
from app.routers.http.tracing import RequestSpans
from app.routers.native import (
    advice,
    api_keys,
    data,
    learning,
    messages,
    ops,
    refresh,
    rehearsals,
    sessions,
    tokens,
    turns,
    usage,
    warming,
)
from app.routers.relay import routes as relay
from app.schemas.chat_completions.resent import Beginnings
from app.services.container import Services
from app.services.profiles.files.layout import profile_names
from app.services.profiles.files.reader import read_profile
from app.services.profiles.files.starter import write_starter
from app.services.runtime.traces import Traces
from app.services.runtime.traces.export import export_from
from app.services.runtime.traces.spans import Spans
from app.settings import Settings
from app.values.base import Clock

# Routes are tried in order, so the busiest come first. The relay has only one.
_ROUTERS = (
    relay,
    turns,
    chat_completions,
    ai_sdk,
    warming,
    data,
    sessions,
    messages,
    tokens,
    learning,
    refresh,
    rehearsals,
    usage,
    advice,
    api_keys,
    ops,
    *console.PAGES,
)


def create_app(
    settings: Settings,
    *,
    environ: Mapping[str, str] = os.environ,
    clock: Clock = time.time,
    sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
    public: bool = False,
) -> FastAPI:
    """Build the ASGI application.

    `public` says that it will listen beyond loopback. `sleep` waits between a provider call's attempts.
    """
    if public and not settings.has_keys:
        raise StartupError(
            "Without keys the service is open to anyone, so it listens on loopback only. "
            "Set WARMPREFIX_API_KEYS and WARMPREFIX_ADMIN_KEYS, or only the second if admins will make "
            "the tenants' keys."
        )
    export = export_from(environ)
    _ensure_a_profile(settings.home)

    def simulator() -> ASGIApp:
        from app.simulator import Simulator

        return Simulator(clock, record=False).app

    transport = Transport(environ, max_reply_bytes=settings.max_reply_bytes, simulator=simulator, sleep=sleep)
    services = Services(settings, environ, clock, transport, Spans(export.tracer) if export else Traces())
    if public:
        _refuse_simulator(services)
    services.database.open()
    services.access.stored.refuse_to_stand_open()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            async with services.serving():
                yield
        finally:
            await services.aclose()
            if export:
                await asyncio.to_thread(export.close)

    app = create_api(services, lifespan=lifespan)
    if export:
        app.add_middleware(RequestSpans, export.tracer)
    return app


def create_api(services: Services, **options: Any) -> FastAPI:
    """Put the routes in front of `services`. This publishes no profile and starts no background work."""
    settings, app = services.settings, _routes(**options)
    app.state.services = services
    app.state.beginnings = Beginnings(settings.request_cache_bytes // 2, settings.max_json_values)
    services.hooks.session_closed.append(app.state.beginnings.forget)
    add_handlers(app)
    add_middleware(app, settings)
    return app


def openapi_document() -> dict[str, Any]:
    return _routes().openapi()


def _routes(**options: Any) -> FastAPI:
    app = FastAPI(
        title="warmprefix",
        summary="Holds LLM conversations and keeps their prompt cache warm.",
        version=__version__,
        # FastAPI's own pages load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # Its own spans and logs would hold queries, and so session tokens.
        telemetry={"tracing": False, "logs": False},
        **options,
    )
    # `include_router` would build every route's validators a second time, during the first request.
    app.router.routes += [route for module in _ROUTERS for route in module.router.routes]
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]
    return app


def _ensure_a_profile(home: Path) -> None:
    try:
        if not profile_names(home):
            write_starter(home)
    except OSError as error:
        raise StartupError(f"WARMPREFIX_HOME ({home}) cannot be written: {error.strerror}.") from None


def _refuse_simulator(services: Services) -> None:
    home = services.settings.home
    for name in profile_names(home):
        with suppress(Problem):  # a broken profile is reported when it is published
            if services.targets.lacks_provider(read_profile(home, name, services.toolsets.named).config):
                raise StartupError(
                    f"Profile {name} has no provider, and the simulator stands in on loopback only. Add "
                    "[provider] to its profile.toml, or set OPENAI_BASE_URL, ANTHROPIC_API_KEY or "
                    "OPENAI_API_KEY."
                )
