"""Connections to providers, made with aiohttp itself: a client library above it costs every chunk."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol

from yarl import URL

from app.providers.connections import KEEP_ALIVE, tls_context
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
        self._tls: ssl.SSLContext | None = None
        self._preparing = asyncio.Lock()

    async def send(
        self, method: str, url: URL, headers: dict[str, str], body: bytes, timeout: float
    ) -> Response:
        session = await self._prepared(secure="https" in (url.scheme, self._proxy and self._proxy.scheme))
        import aiohttp

        connect = min(timeout, _CONNECT_SECONDS)
        # aiohttp's own limit starts only once the body is sent, which a server that reads nothing prevents.
        async with asyncio.timeout(connect + timeout):
            response = await session.request(
                method,
                url,
                headers=headers | {"content-length": str(len(body))} if body else headers,
                data=_pieces(body) if len(body) > _FIRST_PIECE else body or None,
                allow_redirects=False,
                proxy=self._proxy,
                ssl=self._tls or True,
                timeout=aiohttp.ClientTimeout(connect=connect, sock_connect=connect, sock_read=timeout),
            )
        return Response(response.status, response.raw_headers, response.content.readany, response.release)

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _prepared(self, *, secure: bool) -> "aiohttp.ClientSession":
        """Load the library and the certificates when first needed, in a thread, since both are slow."""
        if self._session is not None and (self._tls is not None or not secure):
            return self._session
        async with self._preparing:
            if self._session is None:
                await asyncio.to_thread(import_module, "aiohttp")
                self._session = _open_session()
            if secure and self._tls is None:
                self._tls = await asyncio.to_thread(tls_context)
            return self._session


@contextmanager
def connection_faults() -> Iterator[None]:
    """Turn a failure of the connection into a `ProviderError`."""
    try:
        yield
    except Exception as error:
        from aiohttp import ClientConnectionError, ClientError, ClientHttpProxyError, ConnectionTimeoutError
        from aiohttp.http import HttpProcessingError

        if isinstance(error, ClientError | HttpProcessingError | OSError):
            _forget_frames(error)
        if isinstance(error, TimeoutError) and not isinstance(error, ConnectionTimeoutError):
            raise ProviderError(Failure.TIMEOUT, "The provider was silent for too long.") from error
        if isinstance(error, ClientConnectionError | ClientHttpProxyError):
            detail = "The provider could not be reached, or closed the connection."
            raise ProviderError(Failure.OUTAGE, detail) from error
        if isinstance(error, ClientError | HttpProcessingError | OSError):
            raise ProviderError(Failure.OUTAGE, "The connection to the provider broke.") from error
        raise


def _forget_frames(error: BaseException | None) -> None:
    """aiohttp keeps its errors in cycles, from which a traceback would hold the request's body in memory."""
    while error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        error = error.__cause__


def _open_session() -> "aiohttp.ClientSession":
    import aiohttp

    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, socket_factory=_socket)
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_NOT_ADDED,
        auto_decompress=False,
    )


def _socket(address: "aiohttp.AddrInfoType") -> socket.socket:
    opened = socket.socket(*address[:3])
    for option in KEEP_ALIVE:
        opened.setsockopt(*option)
    return opened


async def _pieces(body: bytes) -> AsyncIterator[memoryview]:
    """aiohttp copies the first piece to join it to the headers, so that one is small."""
    yield memoryview(body)[:_FIRST_PIECE]
    yield memoryview(body)[_FIRST_PIECE:]
