"""ASGI applications on real sockets, all on one event loop in a background thread."""

import asyncio
import os
import socket
import threading
from contextlib import AsyncExitStack, suppress

import uvicorn
import uvloop


def probing_of_connections_to(url):
    """For this process's connections to a test's server: whether TCP keep-alive is on, and its interval."""
    port, found = int(url.split(":")[2].partition("/")[0]), set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
            if copy.getpeername() == ("127.0.0.1", port):
                is_on = bool(copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
                found.add((is_on, copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL)))
    return found


class Loop:
    def __init__(self):
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def run(self, coroutine, timeout=60):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout)


class Server:
    """Starts and stops without uvicorn's pauses, which would add up over hundreds of tests."""

    def __init__(self, loop, app):
        self._loop = loop
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._exits = AsyncExitStack()
        config = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", timeout_keep_alive=300
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._server.lifespan = config.lifespan_class(config)
        loop.run(self._start(app))

    async def _start(self, app):
        if hasattr(app, "router"):
            await self._exits.enter_async_context(app.router.lifespan_context(app))
        await self._server.startup([self._socket])

    def stop(self):
        self._loop.run(self._stop())

    async def _stop(self):
        for listener in self._server.servers:
            listener.close()
        await self._exits.aclose()
        await asyncio.sleep(0)
        for connection in list(self._server.server_state.connections):
            connection.transport.close()
        for task in list(self._server.server_state.tasks):
            task.cancel()
