"""Sends one request to one endpoint, with retries, and reads the reply."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from starlette.types import ASGIApp
from yarl import URL

from app.providers.errors import Failure, ProviderError, ReportedError, refusal
from app.providers.hosts.endpoints import api_key, host_of, proxy_for
from app.providers.hosts.known import SIMULATOR_URL
from app.providers.in_process import InProcessPool
from app.providers.pools import NetworkPool, Pool, Response, connection_faults
from app.providers.wires.formats import wire_for
from app.providers.wires.reader import Reader
from app.providers.wires.sse import EventParser
from app.values.base import loads
from app.values.calls import CallOptions, Delta, Reply, Request
from app.values.profile import ProviderConfig

Read = Callable[[], Awaitable[bytes]]

MAX_WAIT = 60.0
MAX_ERROR = 65_536
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "warmprefix"}


class Transport:
    def __init__(
        self,
        environ: Mapping[str, str],
        *,
        max_reply_bytes: int,
        simulator: Callable[[], ASGIApp],
        sleep: Callable[[float], Awaitable[object]] = asyncio.sleep,
    ) -> None:
        self._environ = environ
        self._max_reply_bytes = max_reply_bytes
        self._simulator = simulator
        self._sleep = sleep
        self._pools: dict[str | None, Pool] = {}
        self.route = lru_cache(maxsize=256)(self._find_route)

    async def aclose(self) -> None:
        self.route.cache_clear()
        while self._pools:
            await self._pools.popitem()[1].aclose()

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
    ) -> Reply:
        """`taken` says whether a tool call's id already occurs in the history."""
        host, wire = host_of(provider), wire_for(provider.kind)
        url, pool = self.route(endpoint, wire.path)
        key = api_key(provider, self._environ)
        headers = _HEADERS | wire.headers(request) | {"x-client-request-id": _header_text(trace_id)}
        headers |= host.credentials(key)
        if host.session_header:
            headers[host.session_header] = _header_text(affinity)
        body = wire.body(request, options, provider.max_output_tokens)
        streamed = options.stream and not options.ping
        retries = 0
        while True:
            attempt = _Attempt(wire.reader(taken), on_delta, self._max_reply_bytes, (key, url.host or ""))
            try:
                with connection_faults():
                    reply = await attempt.read(
                        await pool.send("POST", url, headers, body, provider.timeout), streamed
                    )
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

    def credentials(self, provider: ProviderConfig) -> dict[str, str]:
        return host_of(provider).credentials(api_key(provider, self._environ))

    def _find_route(self, endpoint: str, path: str) -> tuple[URL, Pool]:
        try:
            base = URL(endpoint)
            url = base.with_path(base.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
            if url.scheme not in ("http", "https") or not url.host or "@" in url.raw_authority:
                raise ValueError("not a plain HTTP address")
            in_process = endpoint.removesuffix("/v1") == SIMULATOR_URL
            way = (
                SIMULATOR_URL
                if in_process
                else proxy_for(url.scheme, url.host, url.explicit_port, self._environ)
            )
            proxy = URL(way) if way and not in_process else None
            if proxy is not None and proxy.scheme not in ("http", "https"):
                raise ValueError("not an HTTP proxy")
        except ValueError:
            detail = "The provider's `base_url` must be an http(s) URL with no password, and its proxy a URL."
            raise ProviderError(Failure.AUTH, detail) from None
        if way not in self._pools:
            self._pools[way] = InProcessPool(self._simulator()) if in_process else NetworkPool(proxy)
        return url, self._pools[way]


class _Attempt:
    def __init__(
        self, reader: Reader, on_delta: Callable[[Delta], None] | None, limit: int, private: tuple[str, ...]
    ) -> None:
        self.output_began = False
        self._reader = reader
        self._on_delta = on_delta
        self._limit = limit
        self._private = private

    async def read(self, response: Response, streamed: bool) -> Reply:
        try:
            if response.status != 200:
                raise refusal(response.status, await _error(response), _headers(response), self._private)
            if streamed and not _headers(response).get("content-type", "").startswith("application/json"):
                return await self._read_stream(response.read)
            return await self._read_whole(response.read, streamed)
        except ReportedError as error:
            raise refusal(None, error.document, {}, self._private) from None
        finally:
            response.close()

    async def _read_whole(self, read: Read, streamed: bool) -> Reply:
        pieces, size = [], 0
        while chunk := await read():
            size += len(chunk)
            if size > self._limit:
                raise self._too_large()
            pieces.append(chunk)
        reply = self._reader.whole(b"".join(pieces))
        if streamed and reply.text and self._on_delta:  # the server ignored `stream`
            self._on_delta(Delta("text", reply.text))
        return reply

    async def _read_stream(self, read: Read) -> Reply:
        reader, on_delta, parser, size = self._reader, self._on_delta, EventParser(), 0
        while chunk := await read():
            size += len(chunk)
            if size > self._limit:
                raise self._too_large()
            for event in parser.feed(chunk):
                for delta in reader.feed(event):
                    if on_delta:
                        self.output_began = True
                        on_delta(delta)
            if reader.ended:
                # The connection can be used again only once its body has been read to the end.
                with suppress(ProviderError), connection_faults():
                    async with asyncio.timeout(0.25):
                        await read()
                break
        return reader.finish()

    def _too_large(self) -> ProviderError:
        error = ProviderError(Failure.OUTAGE, f"The provider's reply is larger than {self._limit} bytes.")
        error.transient = False
        return error


def _headers(response: Response) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}


async def _error(response: Response) -> Any:
    body = b""
    with suppress(ProviderError), connection_faults():  # the status alone still says enough
        while chunk := await response.read():
            body += chunk
            if len(body) > MAX_ERROR:
                break
    try:
        return loads(body)
    except (ValueError, RecursionError):
        return None if b"<" in body else {"message": body.decode(errors="replace")}


def _header_text(text: str) -> str:
    return quote(text, safe=":/=@+", errors="replace")[:256]
