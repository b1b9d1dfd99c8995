"""The service's MCP servers: one connection for each profile, name and config, made on first use."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from app.services.tools.mcp_server import Server
from app.values.messages import Tool
from app.values.profile import McpConfig


class McpPool:
    def __init__(self, environ: Mapping[str, str], home: Path, *, retire_after: float = 600) -> None:
        """A server whose config was replaced is closed once it has gone unused for `retire_after` seconds."""
        self._environ = environ
        self._home = home
        self._retire_after = retire_after
        # Sessions keep their version of a profile, so several configs of one server can be in use at once.
        self._servers: dict[tuple[str, str], list[Server]] = {}
        self._retiring: set[Server] = set()
        self._sweeper: asyncio.Task[None] | None = None
        self._closed = False

    async def tools(self, profile: str, name: str, config: McpConfig, wait: float) -> tuple[Tool, ...] | None:
        """The last known tools, or None if there never were any. Only a first discovery is waited for."""
        if self._closed:
            return None
        return await self._server(profile, name, config).known_tools(wait)

    async def rediscover(
        self, profile: str, name: str, config: McpConfig, wait: float
    ) -> tuple[Tool, ...] | None:
        """Like `tools`, after asking the server again."""
        if self._closed:
            return None
        return await self._server(profile, name, config).fresh_tools(wait)

    async def call(
        self, profile: str, name: str, config: McpConfig, tool: str, arguments: dict[str, Any]
    ) -> tuple[str, bool]:
        """The result's text and whether it is an error. The call is sent at most once."""
        if self._closed:
            return "The service is shutting down. The tool was not run.", True
        return await self._server(profile, name, config).call(tool, arguments)

    async def aclose(self) -> None:
        self._closed = True
        if self._sweeper:
            self._sweeper.cancel()
        servers = [server for configs in self._servers.values() for server in configs]
        await asyncio.gather(*(server.aclose() for server in (*servers, *self._retiring)))

    def _server(self, profile: str, name: str, config: McpConfig) -> Server:
        servers = self._servers.setdefault((profile, name), [])
        server = next((known for known in servers if known.config is config or known.config == config), None)
        if server is None:
            server = Server(name, config, self._home / "profiles" / profile, self._environ)
            servers.append(server)
            if len(servers) > 1 and self._sweeper is None:
                self._sweeper = asyncio.create_task(self._sweep())
        server.used = time.monotonic()
        return server

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self._retire_after / 4)
            for servers in self._servers.values():
                # The last used stays, not the last added: a rollback brings an older config back.
                for server in sorted(servers, key=lambda server: server.used)[:-1]:
                    if not server.busy and time.monotonic() - server.used > self._retire_after:
                        servers.remove(server)
                        self._retiring.add(server)
            await asyncio.gather(*(server.aclose() for server in self._retiring))
            self._retiring.clear()
