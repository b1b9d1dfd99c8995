"""Calls an ASGI application without a socket, and passes a stream on as it is written."""

import asyncio

from starlette.types import ASGIApp, Message
from yarl import URL

from app.providers.pools import Response


class InProcessPool:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def send(
        self, method: str, url: URL, headers: dict[str, str], body: bytes, timeout: float
    ) -> Response:
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": method,
            "scheme": url.scheme,
            "path": url.path,
            "query_string": url.raw_query_string.encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
        }
        exchange = _Exchange(self._app, scope, body, timeout)
        try:
            start = await exchange.next_message()
        except BaseException:
            exchange.task.cancel()
            raise
        return Response(start["status"], list(start.get("headers", ())), exchange.read, exchange.task.cancel)

    async def aclose(self) -> None:
        """It holds no connections."""


class _Exchange:
    def __init__(self, app: ASGIApp, scope: Message, body: bytes, timeout: float) -> None:
        self._timeout = timeout
        self._more = True
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        self._outgoing: asyncio.Queue[Message | None] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        self.task = asyncio.ensure_future(app(scope, incoming.get, self._outgoing.put))
        self.task.add_done_callback(lambda _: self._outgoing.put_nowait(None))

    async def next_message(self) -> Message:
        async with asyncio.timeout(self._timeout):
            message = await self._outgoing.get()
        if message is None:
            raise ConnectionError("The application stopped early.") from self.task.exception()
        return message

    async def read(self) -> bytes:
        while self._more:
            message = await self.next_message()
            self._more = bool(message.get("more_body"))
            if chunk := message.get("body"):
                return bytes(chunk)
        return b""
