"""Connections to providers, made with aiohttp itself: a client library above it costs every chunk."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from yarl import URL

from app.providers.errors import Failure, ProviderError

if TYPE_CHECKING:
    import aiohttp

_CONNECT_SECONDS = 10.0
_KEEP_ALIVE_SECONDS = 30
_FIRST_PIECE = 64 * 1024
_NOT_ADDED = ("User-Agent", "Accept", "Accept-Encoding", "Content-Type")


class Response(NamedTuple):
    status: int
    headers: Sequence[tuple[bytes, bytes]]
    read: Callable[[], Awaitable[bytes]]
    """The bytes that have arrived, or none at the end of the body."""
    close: Callable[[], object]
    """Before the end of the body, this closes the connection, which ends the provider's call."""


class Pool(Protocol):
    async def send(
        self, method: str, url: URL, headers: dict[str, str], body: bytes, timeout: float
    ) -> Response:
        """`timeout` is the longest silence. Use this and its response inside `connection_faults`."""

    async def aclose(self) -> None: ...


class NetworkPool:
    def __init__(self, proxy: URL | None) -> None:
        self._proxy = proxy
        self._session: aiohttp.ClientSession | None = None

    async def send(
        self, method: str, url: URL, headers: dict[str, str], body: bytes, timeout: float
    ) -> Response:
        import aiohttp  # slow to import, and the simulator needs none of it

        self._session = self._session or _open_session()
        connect = min(timeout, _CONNECT_SECONDS)
        # aiohttp's own limit starts only once the body is sent, which a server that reads nothing prevents.
        async with asyncio.timeout(connect + timeout):
            response = await self._session.request(
                method,
                url,
                headers=headers | {"content-length": str(len(body))} if body else headers,
                data=_pieces(body) if len(body) > _FIRST_PIECE else body or None,
                allow_redirects=False,
                proxy=self._proxy,
                timeout=aiohttp.ClientTimeout(connect=connect, sock_connect=connect, sock_read=timeout),
            )
        return Response(response.status, response.raw_headers, response.content.readany, response.release)

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()


@contextmanager
def connection_faults() -> Iterator[None]:
    """Turn a failure of the connection into a `ProviderError`."""
    try:
        yield
    except Exception as error:
        from aiohttp import ClientConnectionError, ClientError, ClientHttpProxyError, ConnectionTimeoutError
        from aiohttp.http import HttpProcessingError

        if isinstance(error, TimeoutError) and not isinstance(error, ConnectionTimeoutError):
            raise ProviderError(Failure.TIMEOUT, "The provider was silent for too long.") from error
        if isinstance(error, ClientConnectionError | ClientHttpProxyError):
            detail = "The provider could not be reached, or closed the connection."
            raise ProviderError(Failure.OUTAGE, detail) from error
        if isinstance(error, ClientError | HttpProcessingError | OSError):
            raise ProviderError(Failure.OUTAGE, "The connection to the provider broke.") from error
        raise


def _open_session() -> "aiohttp.ClientSession":
    import aiohttp
    import httpx

    # With httpx's certificates, and its reading of SSL_CERT_FILE, as for MCP servers and the command line.
    connector = aiohttp.TCPConnector(
        limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=httpx.create_ssl_context()
    )
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_NOT_ADDED,
        auto_decompress=False,
    )


async def _pieces(body: bytes) -> AsyncIterator[memoryview]:
    """aiohttp copies the first piece to join it to the headers, so that one is small."""
    yield memoryview(body)[:_FIRST_PIECE]
    yield memoryview(body)[_FIRST_PIECE:]
