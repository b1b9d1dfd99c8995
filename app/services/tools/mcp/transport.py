"""How an MCP server is reached: as a child process with few privileges, or over streamable HTTP."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import httpx2
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from app.providers.connections import KEEP_ALIVE, tls_context
from app.providers.hosts.endpoints import proxy_for
from app.services.tools.mcp.guard import DROPPED, MAX_MESSAGE_BYTES
from app.services.tools.mcp.oversize import TooLarge, limit_body
from app.values.profile import McpConfig

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

_BASICS = (*DEFAULT_INHERITED_ENV_VARS, "LANG", "LC_ALL", "TMPDIR", "TZ")


class Transport:
    def __init__(
        self, config: McpConfig, folder: Path, environ: Mapping[str, str], on_end: Callable[[], None]
    ) -> None:
        self.ended = False
        self.dropped = 0
        """How many messages of a child process were too large to read."""
        self._config = config
        self._folder = folder
        self._environ = environ
        self._on_end = on_end
        self._printed = b""
        self._reader: threading.Thread | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator["TransportStreams"]:
        """Connect, and pass the server's messages on. The SDK itself reports no end of an idle connection."""
        sink, relayed = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay() -> None:
            with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    if isinstance(message, Exception) or getattr(message.message, "method", "") != DROPPED:
                        await sink.send(message)
                    else:
                        self.dropped += 1
                        logger.warning("an MCP server of profile %s: %s", self._folder.name, TooLarge())
            self.ended = True
            self._on_end()

        with sink, relayed:
            streams = self._http(self._config.url) if self._config.url else self._child()
            async with streams as (incoming, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(relay)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()

    async def stderr_tail(self) -> str:
        """Return the end of the child's standard error, without the secrets that it was given."""
        if self._reader:
            await asyncio.to_thread(self._reader.join, 0.5)
        printed = self._printed.decode(errors="replace")
        for name in self._config.pass_env:
            if secret := self._environ.get(name):
                printed = printed.replace(secret, f"${name}")
        return printed.strip()[-1000:]

    @asynccontextmanager
    async def _http(self, url: str) -> AsyncIterator["TransportStreams"]:
        headers = {}
        if name := self._config.token_env:
            token = self._environ.get(name, "").strip()
            if not (token and token.isascii() and token.isprintable()):
                raise LookupError(f"the variable {name} holds no token")
            headers["Authorization"] = f"Bearer {token}"
        # Calls have their own deadline, and a subscription is silent for as long as nothing changes.
        timeout = httpx2.Timeout(None, connect=10)
        address = httpx2.URL(url)
        connections = httpx2.AsyncHTTPTransport(
            verify=await asyncio.to_thread(tls_context),
            proxy=proxy_for(address.scheme, address.host, address.port, self._environ),
            socket_options=KEEP_ALIVE,
        )
        async with (
            httpx2.AsyncClient(
                headers=headers,
                timeout=timeout,
                transport=connections,
                event_hooks={"response": [limit_body]},
            ) as http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _child(self) -> AsyncIterator["TransportStreams"]:
        command = list(self._config.command)
        if sys.platform != "win32":  # there the SDK's job object ends the child with the service
            command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py")), *command]
        passed = (*_BASICS, *self._config.pass_env)
        env = {name: self._environ[name] for name in passed if name in self._environ} | self._config.env
        # A replica may hold a profile's version without holding its files.
        cwd = self._folder if self._folder.is_dir() else None
        parameters = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=cwd)
        source, sink = os.pipe()
        self._reader = threading.Thread(target=self._keep_tail, args=(source,), daemon=True)
        self._reader.start()
        with open(sink, "w") as errors:
            async with stdio_client(parameters, errors) as streams:
                yield streams

    def _keep_tail(self, source: int) -> None:
        with open(source, "rb", buffering=0) as pipe:
            while chunk := pipe.read(65536):
                self._printed = (self._printed + chunk)[-16384:]
