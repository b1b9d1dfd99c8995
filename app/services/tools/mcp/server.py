"""Keeps one MCP server connected, and remembers its tools while it is not."""

import asyncio
import contextvars
import importlib
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from app.services.tools.mcp.catalog import Catalog, Caution
from app.services.tools.not_run import NotRun
from app.values.messages import Content, Tool
from app.values.profile import McpConfig

if TYPE_CHECKING:
    from app.services.tools.mcp.link import Link

log = logging.getLogger(__name__)

_START_SECONDS = 60
_LIST_SECONDS = 30
_STOP_SECONDS = 5
_RETRY_SECONDS = 1.5
_FIRST_PAUSE = 0.25
MAX_PAUSE = 30
# Nothing else tells that an idle HTTP server has restarted or gone.
_HTTP_RELIST_SECONDS = 60


class Server:
    def __init__(self, name: str, config: McpConfig, folder: Path, environ: Mapping[str, str]) -> None:
        self.config = config
        self.used = 0.0
        self._name = name
        self._folder = folder
        self._environ = environ
        self._catalog: Catalog | None = None
        self._link: Link | None = None
        self._tried = asyncio.Event()
        self._attempt_began: float | None = None
        """When the present attempt to connect began. It is None in the pause between two."""
        self._wake = asyncio.Event()
        """Set when the list should be read again, if need be over a new connection."""
        self._waiters: list[asyncio.Event] = []
        self._calls = 0
        self._stop = anyio.CancelScope()
        # The connection outlives the request that happened to start it, so it takes none of its context.
        self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    @property
    def busy(self) -> bool:
        return self._calls > 0

    async def known_tools(self, wait: float) -> tuple[Tool, ...] | None:
        """Return the last known tools. With none yet, wait for the start, or briefly for another try.

        The time counts from when the attempt began, so a server that hangs does not delay every caller.
        """
        spent = 0 if self._attempt_began is None else anyio.current_time() - self._attempt_began
        if not self._tried.is_set():
            await _wait(self._tried, min(wait, self.config.timeout) - spent)
        elif self._catalog is None and (left := min(wait, _RETRY_SECONDS) - spent) > 0:
            await self._relist(left)
        return self._catalog.tools if self._catalog else None

    async def fresh_tools(self, wait: float) -> tuple[Tool, ...] | None:
        await self._relist(wait)
        return self._catalog.tools if self._catalog else None

    async def caution(self, tool: str) -> Caution | None:
        """Return how to handle a tool's calls, or None if the server has not described the tool."""
        if self._catalog is None and self.config.approve:
            await self._relist(self.config.timeout)
        return self._catalog.cautions.get(tool) if self._catalog else None

    async def call(
        self, tool: str, arguments: dict[str, Any], meta: dict[str, str] | None = None
    ) -> tuple[Content, bool]:
        deadline = anyio.current_time() + self.config.timeout
        if self._link is None or self._link.may_be_down:
            await self._relist(self.config.timeout)
        left = deadline - anyio.current_time()
        if self._link is None or self._link.may_be_down or self._catalog is None or left <= 0:
            return NotRun(f"The {self._name} server is not available. The tool was not run."), True
        if tool not in self._catalog.own_names:
            return NotRun(f"The {self._name} server has no tool {tool!r} now. Nothing was run."), True
        self._calls += 1
        try:
            return await self._link.call(self._catalog.own_names[tool], arguments, left, meta)
        finally:
            self._calls -= 1

    async def aclose(self) -> None:
        self._stop.cancel()
        await asyncio.shield(self._task)

    async def _relist(self, wait: float) -> None:
        """Wait for a listing that starts after now, or for an attempt to connect to fail."""
        waiter = asyncio.Event()
        self._waiters.append(waiter)
        self._wake.set()
        await _wait(waiter, wait)

    def _release(self, count: int) -> None:
        self._tried.set()
        for waiter in self._waiters[:count]:
            waiter.set()
        del self._waiters[:count]

    async def _run(self) -> None:
        pause = _FIRST_PAUSE
        with self._stop:
            while True:
                before, started = self._catalog, anyio.current_time()
                self._attempt_began = started
                try:
                    await self._connect()
                except Exception as error:
                    place = self._name, self._folder.name
                    log.warning("MCP server %s of profile %s is down: %s", *place, _cause(error))
                self._attempt_began = None
                if self._catalog is before:
                    self._release(len(self._waiters))
                elif anyio.current_time() - started > MAX_PAUSE:
                    pause = _FIRST_PAUSE
                if not self._waiters:
                    self._wake.clear()
                await _wait(self._wake, pause)
                pause = min(pause * 2, MAX_PAUSE)
        self._release(len(self._waiters))

    async def _connect(self) -> None:
        """Serve one connection until it fails."""
        # The SDK takes about a second to import, which neither start-up nor other turns should pay.
        await asyncio.to_thread(importlib.import_module, "app.services.tools.mcp.link")
        from app.services.tools.mcp.link import connect

        with anyio.fail_after(_START_SECONDS) as limit:
            async with connect(self.config, self._folder, self._environ, self._wake.set) as link:
                limit.deadline = math.inf
                try:
                    await self._follow(link)
                finally:
                    self._link = None
                    while self.busy:  # a failed listing must not cut off calls that may yet be answered
                        await anyio.sleep(0.02)
                    limit.deadline = anyio.current_time() + _STOP_SECONDS

    async def _follow(self, link: "Link") -> None:
        while True:
            self._wake.clear()
            asked = len(self._waiters)
            with anyio.fail_after(max(_LIST_SECONDS, self.config.timeout)):
                catalog = Catalog.of(self._name, await link.list_tools(), self.config)
            if catalog != self._catalog and (unknown := catalog.unknown_names):
                place = self._name, self._folder.name
                log.warning("MCP server %s of profile %s has no tool named %s", *place, ", ".join(unknown))
            self._catalog = catalog
            self._link = link
            self._release(asked)
            await anyio.sleep(0.05)  # a server may announce a change in answer to every listing
            await _wait(self._wake, _HTTP_RELIST_SECONDS if self.config.url else None)


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _cause(error: BaseException) -> str:
    notes = getattr(error, "__notes__", [])
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join([f"{type(error).__name__} {str(error)[:200]!r}", *notes])
