"""The services, for commands that work without a running service."""

import getpass
import os
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from app.errors import StartupError

if TYPE_CHECKING:
    from app.services.container import Services
    from app.values.sessions import Caller

T = TypeVar("T")


def operator() -> "Caller":
    from app.values.sessions import Caller

    try:
        return Caller(None, admin=f"cli:{getpass.getuser()}")
    except (KeyError, OSError):  # a container's user may have no name
        return Caller(None, admin="cli")


def with_services(work: Callable[["Services"], Awaitable[T]]) -> T:
    """Opens no database. Unlike `serve` it writes no starter profile, which a refresh could then publish."""
    import asyncio
    from contextlib import aclosing

    from app.providers import Transport
    from app.services.container import Services
    from app.settings import Settings
    from app.simulator import Simulator

    async def run() -> T:
        settings = Settings.from_environment()
        transport = Transport(
            os.environ, max_reply_bytes=settings.max_reply_bytes, simulator=lambda: Simulator().app
        )
        async with aclosing(Services(settings, os.environ, time.time, transport)) as services:
            return await work(services)

    return asyncio.run(run())


def on_database(work: Callable[["Services"], Awaitable[T]]) -> T:
    async def opened(services: "Services") -> T:
        home = services.settings.home
        in_use = (home / "profiles").is_dir() or (home / "warmprefix.db").is_file()
        if services.settings.database_url is None and not in_use:
            raise StartupError(f"{home} is not a home. Set WARMPREFIX_HOME, or run `warmprefix init`.")
        services.database.open()
        return await work(services)

    return with_services(opened)
