"""The httpx transport that reaches providers over the network, with aiohttp making the connections."""

import socket
import ssl
from collections.abc import AsyncIterator
from typing import Self

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from app.providers.connections import KEEP_ALIVE, tls_context

_IDLE_SECONDS = 30
_FIRST_PIECE = 64 * 1024


class NetworkTransport(AiohttpTransport):
    """A pool of connections that share a scheme and a proxy. Creating it may read certificates from disk."""

    def __init__(self, scheme: str, proxy_url: str | None) -> None:
        proxy = httpx.Proxy(proxy_url) if proxy_url else None
        if proxy and proxy.url.scheme not in ("http", "https"):
            raise ValueError("not an HTTP proxy")
        # Plain HTTP needs no certificates, so it gets a context that trusts none and costs nothing to load.
        secure = "https" in (scheme, proxy and proxy.url.scheme)
        tls = tls_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().__init__(verify=tls, proxy=proxy, client=self._open_session)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if len(request.content) > _FIRST_PIECE:
            request = httpx.Request(
                request.method,
                request.url,
                headers=request.headers,
                stream=_LargeBody(request.content),
                extensions=request.extensions,
            )
        return await super().handle_async_request(request)

    def _open_session(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(
            ssl=self.ssl_context, limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=_socket
        )
        return aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), response_class=_WithoutReason
        )


class _WithoutReason(aiohttp.ClientResponse):
    """A response without its status phrase, on which httpx-aiohttp fails unless it is UTF-8."""

    async def start(self, connection: aiohttp.connector.Connection) -> Self:
        await super().start(connection)
        self.reason = None
        return self


class _LargeBody(httpx.AsyncByteStream):
    """A body in two pieces. The first is small, because aiohttp copies it to join it to the headers."""

    def __init__(self, body: bytes) -> None:
        self._body = memoryview(body)

    async def __aiter__(self) -> AsyncIterator[memoryview]:  # type: ignore[override]
        yield self._body[:_FIRST_PIECE]
        yield self._body[_FIRST_PIECE:]


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    for option in KEEP_ALIVE:
        opened.setsockopt(*option)
    return opened
