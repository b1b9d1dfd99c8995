"""The httpx transport that reaches providers over the network, with aiohttp making the connections."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from functools import partial
from typing import Self

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from app.providers.connections import KEEP_ALIVE, tls_context
from app.providers.silence import SilenceLimit

_IDLE_SECONDS = 30
_FIRST_PIECE = 64 * 1024
_on_sent: ContextVar[Callable[[], None]] = ContextVar("on_sent")
"""Carries a request's `on_sent` extension past httpx-aiohttp, which hands none on."""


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
        _on_sent.set(request.extensions["on_sent"])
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
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), response_class=_Response
        )


class _Response(aiohttp.ClientResponse):
    """Says when a request goes out, and mends two ways in which a faulty server would upset the libraries."""

    async def start(self, connection: aiohttp.connector.Connection) -> Self:
        _on_sent.get()()
        await super().start(connection)
        self.reason = None  # httpx-aiohttp fails on a status phrase that is not UTF-8
        if self.content.is_eof():
            return self
        # On a malformed chunk, aiohttp closes the connection and leaves the body's reader waiting for ever.
        if connection.protocol is None or (closed := connection.protocol.closed) is None:
            self._fail_if_unfinished()
        else:
            SilenceLimit(connection.protocol, self.content)
            closed.remove_done_callback(_ignore_error)  # a connection serves many responses
            closed.add_done_callback(_ignore_error)
            closed.add_done_callback(self._fail_if_unfinished)
            self.content.on_eof(partial(closed.remove_done_callback, self._fail_if_unfinished))  # type: ignore[arg-type]
        return self

    def _fail_if_unfinished(self, _: object = None) -> None:
        if not self.content.is_eof() and self.content.exception() is None:
            self.content.set_exception(aiohttp.ClientPayloadError("The reply is not valid HTTP."))


def _ignore_error(closed: asyncio.Future[None]) -> None:
    """Keep asyncio from logging the reset of an idle connection."""
    if not closed.cancelled():
        closed.exception()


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
