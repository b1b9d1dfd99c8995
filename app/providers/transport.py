"""Sends every request that goes to a provider: an httpx request, on the aiohttp transport.

The transport is called directly, because `httpx.AsyncClient` would add to the cost of each call and
each chunk. httpx and aiohttp are slow to import, so they are loaded in a thread on the first call.
"""

from __future__ import annotations

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from string import punctuation
from typing import TYPE_CHECKING, cast
from urllib.parse import SplitResult, quote, urlsplit

from cachetools import LRUCache
from starlette.types import ASGIApp

from app.providers.clouds.service import Clouds
from app.providers.errors import Failure, ProviderError
from app.providers.exchange import Delivery, Outgoing, Response, connection_faults
from app.providers.hosts.auth import add_credentials
from app.providers.hosts.endpoints import address_of, proxy_for
from app.providers.hosts.known import SIMULATOR_URL, host_for
from app.providers.replies import Attempt
from app.providers.wires.formats import wire_for
from app.values.calls import CallOptions, Delta, Reply, Request
from app.values.profile import ProviderConfig

if TYPE_CHECKING:
    import httpx

    _Route = tuple[httpx.URL, httpx.AsyncBaseTransport]

MAX_WAIT = 60.0
_CONNECT_SECONDS = 10.0
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "warmprefix"}


class Transport:
    """The connections to all providers. `exchange` sends one request, and `send` makes a model call of it."""

    def __init__(
        self,
        environ: Mapping[str, str],
        *,
        max_reply_bytes: int,
        simulator: Callable[[], ASGIApp],
        sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
    ) -> None:
        self.clouds = Clouds(environ)
        self._environ = environ
        self._max_reply_bytes = max_reply_bytes
        self._simulator = simulator
        self._sleep = sleep
        self._pools: dict[str, httpx.AsyncBaseTransport] = {}
        self._routes: LRUCache[tuple[str, str], _Route] = LRUCache(256)
        self._finding_route = asyncio.Lock()

    async def aclose(self) -> None:
        self._routes.clear()
        while self._pools:
            await self._pools.popitem()[1].aclose()

    @asynccontextmanager
    async def exchange(
        self, provider: ProviderConfig, outgoing: Outgoing, delivery: Delivery
    ) -> AsyncIterator[Response]:
        """Send a request once, and yield the response as soon as its headers have arrived.

        Leaving the block before the body has ended closes the connection, which ends the provider's call.
        A failure of the connection, or a silence of `provider.timeout`, raises `ProviderError`.
        """
        adapted = await self.clouds.request(provider, outgoing) if host_for(provider.kind).cloud else None
        if isinstance(adapted, Response):
            yield adapted
            return
        outgoing = adapted.outgoing if adapted else outgoing
        url, pool = await self._route(outgoing.endpoint, wire_for(provider.kind).relative_path(outgoing.path))
        connect = min(provider.timeout, _CONNECT_SECONDS)
        timeouts = {"connect": connect, "read": provider.timeout}
        request = _request(url, outgoing, {"timeout": timeouts, "on_sent": delivery.sent})
        key = add_credentials(request, provider, self._environ) if outgoing.with_key else ""
        try:
            with connection_faults():
                # aiohttp's own limit starts only once the body is sent, and a server may never read it.
                async with asyncio.timeout(connect + provider.timeout):
                    response = await pool.handle_async_request(request)
                delivery.answered(response.status_code)
                body = cast("httpx.AsyncByteStream", response.stream)
                reply = Response(
                    response.status_code, response.headers.raw, partial(anext, aiter(body), b""), key
                )
                try:
                    yield await self.clouds.response(provider, adapted, reply) if adapted else reply
                finally:
                    await body.aclose()
        except ProviderError as error:
            delivery.failed(error)
            raise

    async def send(
        self,
        provider: ProviderConfig,
        endpoint: str,
        request: Request,
        options: CallOptions,
        *,
        trace_id: str,
        affinity: str,
        taken: Callable[[str], bool],
        on_delta: Callable[[Delta], None] | None = None,
        on_attempt: Callable[[Attempt], Awaitable[None]] | None = None,
    ) -> Reply:
        """Call the model and return its reply, retrying transient failures until output has begun.

        `taken` says whether a tool call's id already occurs in the history. `on_attempt` is awaited before
        each attempt goes out, and may refuse it by raising.
        """
        wire = wire_for(provider.kind)
        headers = _HEADERS | wire.headers(request) | {"x-client-request-id": _header_text(trace_id)}
        if session_header := host_for(provider.kind).session_header:
            headers[session_header] = _header_text(affinity)
        outgoing = Outgoing(
            endpoint=endpoint,
            method="POST",
            path=wire.path,
            query=b"",
            headers={name.encode(): value.encode() for name, value in headers.items()},
            body=wire.body(request, options, provider.max_output_tokens),
            with_key=True,
        )
        streamed = options.stream and not options.ping
        retries = 0
        while True:
            attempt = Attempt(wire.reader(taken), on_delta, self._max_reply_bytes)
            if on_attempt:
                await on_attempt(attempt)
            try:
                async with self.exchange(provider, outgoing, attempt.delivery) as response:
                    reply = await attempt.read(response, urlsplit(endpoint).hostname or "", streamed=streamed)
                return reply.replace(
                    stop=wire.stop(reply, request.settings, options, provider.max_output_tokens)
                )
            except ProviderError as error:
                error.output_began = attempt.output_began
                wait = error.retry_after
                if wait is None:
                    wait = min(0.5 * 2**retries, 8) * random.uniform(0.75, 1)
                if (
                    error.output_began
                    or not error.transient
                    or retries == provider.retries
                    or wait > MAX_WAIT
                ):
                    if error.failure is Failure.RATE_LIMITED and error.retry_after is None:
                        error.retry_after = 1
                    raise
            retries += 1
            await self._sleep(wait)

    async def _route(self, endpoint: str, path: str) -> _Route:
        if (endpoint, path) not in self._routes:
            async with self._finding_route:
                if (endpoint, path) not in self._routes:
                    self._routes[endpoint, path] = await asyncio.to_thread(self._find_route, endpoint, path)
        return self._routes[endpoint, path]

    def _find_route(self, endpoint: str, path: str) -> _Route:
        """Return a path's URL and the pool that reaches it. This loads libraries and certificates."""
        import httpx

        try:
            url = address_of(endpoint, path)
            return httpx.URL(url.geturl()), self._pool(endpoint, url)
        except (ValueError, httpx.InvalidURL):
            detail = "The provider's `base_url` must be an http(s) URL with no password, and its proxy a URL."
            raise ProviderError(Failure.AUTH, detail) from None

    def _pool(self, endpoint: str, url: SplitResult) -> httpx.AsyncBaseTransport:
        if endpoint.removesuffix("/v1") == SIMULATOR_URL:
            from app.providers.in_process import InProcessTransport

            pool = self._pools.get(SIMULATOR_URL) or InProcessTransport(self._simulator())
            return self._pools.setdefault(SIMULATOR_URL, pool)
        from app.providers.network import NetworkTransport

        proxy = proxy_for(url.scheme, url.hostname or "", url.port, self._environ)
        name = f"{url.scheme} through {proxy}"
        return self._pools.setdefault(name, self._pools.get(name) or NetworkTransport(url.scheme, proxy))


def _request(url: httpx.URL, outgoing: Outgoing, extensions: dict[str, object]) -> httpx.Request:
    import httpx

    headers, body = outgoing.headers, outgoing.body
    # With `stream` in place of `content`, httpx adds no header and takes a quarter of the time.
    request = httpx.Request(
        outgoing.method,
        url,
        headers=headers | {b"content-length": b"%d" % len(body)} if body else headers,
        stream=httpx.ByteStream(body),
        extensions=extensions,
    )
    request.read()
    if outgoing.query:
        # httpx's public methods would escape the quotes and angle brackets in a client's query.
        query = "&".join(filter(None, (url.query.decode(), quote(outgoing.query, punctuation))))
        request.url._uri_reference = url._uri_reference._replace(query=query)
    return request


def _header_text(text: str) -> str:
    return quote(text, safe=":/=@+", errors="replace")[:256]
