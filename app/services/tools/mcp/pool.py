"""The service's MCP servers: one connection for each profile, name and config, made on first use."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from app.services.tools.mcp.catalog import Caution
from app.services.tools.mcp.server import Server
from app.services.tools.not_run import NotRun
from app.values.base import Clock
from app.values.messages import Content, Tool
from app.values.profile import McpConfig


class McpPool:
    def __init__(self, environ: Mapping[str, str], home: Path, clock: Clock = time.monotonic) -> None:
        self._environ = environ
        self._home = home
        self._clock = clock
        # Sessions keep their version of a profile, so several configs of one server can be in use at once.
        self._servers: dict[tuple[str, str], list[Server]] = {}
        self._retiring: set[Server] = set()
        self._closed = False

    async def tools(self, profile: str, name: str, config: McpConfig, wait: float) -> tuple[Tool, ...] | None:
        """Return the last known tools, or None if none were ever listed. Wait only for the first listing."""
        if self._closed:
            return None
        return await self._server(profile, name, config).known_tools(wait)

    async def rediscover(
        self, profile: str, name: str, config: McpConfig, wait: float
    ) -> tuple[Tool, ...] | None:
        """Ask the server for its tools again, and return them as `tools` does."""
        if self._closed:
            return None
        return await self._server(profile, name, config).fresh_tools(wait)

    async def caution(self, profile: str, name: str, config: McpConfig, tool: str) -> Caution:
        """Return how to handle a tool's calls. An unknown tool needs approval if any tool does."""
        known = None if self._closed else await self._server(profile, name, config).caution(tool)
        return known or Caution(needs_approval=bool(config.approve))

    async def call(
        self,
        profile: str,
        name: str,
        config: McpConfig,
        tool: str,
        arguments: dict[str, Any],
        meta: dict[str, str] | None = None,
    ) -> tuple[Content, bool]:
        """Call a tool, at most once. Return its result and whether that is an error."""
        if self._closed:
            return NotRun("The service is shutting down. The tool was not run."), True
        return await self._server(profile, name, config).call(tool, arguments, meta)

    def start(self, profile: str, name: str, config: McpConfig) -> None:
        if not self._closed:
            self._server(profile, name, config)

    async def retire(self, unused_for: float) -> None:
        """Stop the servers that nothing has asked for in that many seconds. The next use starts one again."""
        now = self._clock()
        for servers in self._servers.values():
            for server in [each for each in servers if not each.busy and now - each.used >= unused_for]:
                servers.remove(server)
                self._retiring.add(server)
        stopping = set(self._retiring)
        await asyncio.gather(*(server.aclose() for server in stopping))
        self._retiring -= stopping

    async def aclose(self) -> None:
        self._closed = True
        servers = [server for configs in self._servers.values() for server in configs]
        await asyncio.gather(*(server.aclose() for server in (*servers, *self._retiring)))

    def _server(self, profile: str, name: str, config: McpConfig) -> Server:
        servers = self._servers.setdefault((profile, name), [])
        server = next((known for known in servers if known.config is config or known.config == config), None)
        if server is None:
            server = Server(name, config, self._home / "profiles" / profile, self._environ)
            servers.append(server)
        server.used = self._clock()
        return server
