"""Calls an ASGI application without a socket. httpx's own transport would hold a stream back to its end."""

import asyncio
from collections.abc import AsyncIterator

import httpx
from starlette.types import ASGIApp, Message


class InProcessTransport(httpx.AsyncBaseTransport):
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        exchange = _Exchange(self._app, request)
        try:
            start = await exchange.next_message()
        except BaseException:
            await exchange.aclose()
            raise
        return httpx.Response(start["status"], headers=list(start.get("headers", ())), stream=exchange)


class _Exchange(httpx.AsyncByteStream):
    def __init__(self, app: ASGIApp, request: httpx.Request) -> None:
        self._timeout = request.extensions["timeout"]["read"]
        self._incoming: asyncio.Queue[Message] = asyncio.Queue()
        self._outgoing: asyncio.Queue[Message | None] = asyncio.Queue()
        self._incoming.put_nowait({"type": "http.request", "body": request.content})
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": request.url.scheme,
            "path": request.url.path,
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
        }
        self._task = asyncio.ensure_future(app(scope, self._incoming.get, self._outgoing.put))
        self._task.add_done_callback(lambda _: self._outgoing.put_nowait(None))

    async def next_message(self) -> Message:
        try:
            async with asyncio.timeout(self._timeout):
                message = await self._outgoing.get()
        except TimeoutError as error:
            raise httpx.ReadTimeout("The application is silent.") from error
        if message is None:
            raise httpx.ReadError("The application stopped early.") from self._task.exception()
        return message

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            message = await self.next_message()
            yield message.get("body", b"")
            if not message.get("more_body"):
                return

    async def aclose(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
