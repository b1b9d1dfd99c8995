"""The service, built inside the command's own process. It serves nobody else and is no replica."""

import asyncio
import getpass
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from pydantic import SecretStr

from app import logs
from app.errors import StartupError
from app.providers import Transport
from app.services.container import Services
from app.settings import Settings
from app.simulator import Simulator
from app.values.calls import Purpose
from app.values.sessions import Caller


@contextmanager
def local_services() -> Iterator[tuple[Services, asyncio.Runner]]:
    """Build the services, and the event loop to call them on. The database is not opened.

    Unlike `serve`, this writes no starter profile, which a refresh could then publish.
    """
    # Whoever can open the database needs no key.
    no_keys = {"api_keys": SecretStr(""), "admin_keys": SecretStr("")}
    given = Settings.from_environment()
    settings = given.model_copy(update=no_keys)
    transport = Transport(
        os.environ, max_reply_bytes=settings.max_reply_bytes, simulator=lambda: Simulator().app
    )
    services = Services(settings, os.environ, time.time, transport)
    services.access.stored.required = given.has_keys
    with asyncio.Runner() as runner:
        try:
            yield services, runner
        finally:
            runner.run(services.aclose())


@contextmanager
def running_rehearsals(services: Services, runner: asyncio.Runner) -> Iterator[None]:
    """Run rehearsals, and no other job, whenever the loop runs. One that is left goes back to the queue."""
    services.jobs.only_kind = Purpose.REHEARSAL.value
    tasks = [runner.get_loop().create_task(work()) for work in (services.jobs.poll, services.ledger.keep_up)]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        runner.run(asyncio.wait(tasks))
        runner.run(services.ledger.flush())


@contextmanager
def admin_log(home: Path) -> Iterator[None]:
    """Log the command's admin actions in the home, since a terminal keeps nothing."""
    logger, handler = logging.getLogger(logs.AUDIT), _Appender(home / "admin.log")
    handler.setFormatter(logs.JsonFormatter())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Appender(logging.Handler):
    """Appends each line to a file or, where the home is missing or read-only, to standard error."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record) + "\n"
        try:
            with self._path.open("a", encoding="ascii") as file:
                file.write(line)
        except OSError:
            sys.stderr.write(line)


def open_database(services: Services) -> None:
    """Open and migrate the database, but create none in a folder that is not a home."""
    home = services.settings.home
    in_use = (home / "profiles").is_dir() or (home / "warmprefix.db").is_file()
    if services.settings.database_url is None and not in_use:
        raise StartupError(f"{home} is not a home. Set WARMPREFIX_HOME, or run `warmprefix init`.")
    services.database.open()


class LocalApi(httpx2.BaseTransport):
    """An HTTP transport that hands each request to the API's routes, as the user who runs the command."""

    def __init__(self, services: Services, runner: asyncio.Runner) -> None:
        from app.main import create_api

        open_database(services)
        services.access.keyless_caller = Caller(None, admin=_admin_name())
        self._api = httpx2.ASGITransport(create_api(services))
        self._runner = runner

    def pause(self, seconds: float) -> None:
        """Wait, and let the loop's tasks work meanwhile."""
        self._runner.run(asyncio.sleep(seconds))

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        response = self._runner.run(self._api.handle_async_request(request))
        return httpx2.Response(response.status_code, content=self._runner.run(response.aread()))


def _admin_name() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"
