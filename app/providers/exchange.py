"""One HTTP exchange with a provider: the request, the response, and the ways in which a connection fails."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from app.providers.errors import Failure, ProviderError
from app.values.base import Value, loads
from app.values.compression import Damaged, decoder

_STALE_SECONDS = 1.0
"""A connection that breaks this soon, with no reply, had been closed while it was idle."""
_MAX_DOCUMENT_BYTES = 1024 * 1024
"""Some servers quote the whole input in an error, and its code is readable only if all of it is read."""


class Outgoing(Value):
    """A request that is ready to send, apart from the host's address and credentials."""

    endpoint: str
    """The base URL."""
    method: str
    path: str
    """The path at the vendor's own API, from `/v1` on."""
    query: bytes
    headers: dict[bytes, bytes]
    body: bytes
    with_key: bool
    """Whether the profile's key is added."""


class Response(Value):
    status: int
    headers: Sequence[tuple[bytes, bytes]]
    read: Callable[[], Awaitable[bytes]]
    """Returns the next bytes of the body, and empty bytes at its end."""
    key: str
    """The key that the request was sent with, which no client may see. It is empty if none was added."""

    def header(self, name: bytes) -> bytes | None:
        """Return the last value of the header whose name, in lower case, is `name`."""
        return next((value for given, value in reversed(self.headers) if given.lower() == name), None)

    def text_headers(self) -> dict[str, str]:
        """Return the last value of each header, by its name in lower case."""
        return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in self.headers}

    @classmethod
    def of_json(cls, status: int, body: bytes) -> "Response":
        return cls(status, [(b"content-type", b"application/json")], _reader_of(body), "")

    def with_json(self, body: bytes) -> "Response":
        return self.with_body(b"application/json", _reader_of(body))

    def with_body(self, content_type: bytes, read: Callable[[], Awaitable[bytes]]) -> "Response":
        """Return the response with another body, and without the headers that describe its own."""
        kept = [(name, value) for name, value in self.headers if not name.lower().startswith(b"content-")]
        return self.replace(headers=[*kept, (b"content-type", content_type)], read=read)

    def uncompressed(self) -> "Response":
        """Undo the compression that some gateways apply although they were asked not to."""
        coding = self.header(b"content-encoding")
        if coding is None or (decode := decoder(coding)) is None:
            return self
        pieces: Iterator[bytes] = iter(())

        async def read() -> bytes:
            nonlocal pieces
            try:
                while not (piece := next(pieces, b"")) and (chunk := await self.read()):
                    pieces = decode(chunk)
            except Damaged:
                raise ProviderError(Failure.OUTAGE, "The provider's compressed reply is damaged.") from None
            return piece

        headers = [pair for pair in self.headers if pair[0].lower() != b"content-encoding"]
        return self.replace(headers=headers, read=read)

    async def document(self) -> Any:
        """Read a short body, such as an error's, as far as it comes, and parse it."""
        body = b""
        with suppress(ProviderError), connection_faults():  # the status alone still says enough
            while chunk := await self.read():
                body += chunk
                if len(body) > _MAX_DOCUMENT_BYTES:
                    break
        return parse_document(body)


def parse_document(body: bytes) -> Any:
    """Parse a short body, such as an error's. Plain text is given as a `message`."""
    try:
        return loads(body)
    except (ValueError, RecursionError):
        return None if b"<" in body else {"message": body.decode(errors="replace")}


def _reader_of(body: bytes) -> Callable[[], Awaitable[bytes]]:
    chunks = iter((body,))

    async def read() -> bytes:
        return next(chunks, b"")

    return read


class Delivery:
    """Follows a request on its way, to tell afterwards whether the provider may bill it."""

    def __init__(self) -> None:
        self.billable = False
        """Whether the request went out and was not refused, whatever became of its reply."""
        self._unanswered_since: float | None = None

    def sent(self) -> None:
        self.billable, self._unanswered_since = True, time.monotonic()

    def answered(self, status: int) -> None:
        self.billable, self._unanswered_since = status < 300, None

    def failed(self, error: ProviderError) -> None:
        if error.failure is Failure.OUTAGE and self._unanswered_since is not None:
            self.billable = time.monotonic() - self._unanswered_since > _STALE_SECONDS


@contextmanager
def connection_faults() -> Iterator[None]:
    """Turn a failure of the connection into a `ProviderError`."""
    try:
        yield
    except ProviderError:
        raise
    except Exception as error:
        import httpx
        from aiohttp import ClientError
        from aiohttp.http import HttpProcessingError

        # httpx-aiohttp lets aiohttp's own errors through when a reply is not valid HTTP.
        if not isinstance(error, httpx.TransportError | ClientError | HttpProcessingError | OSError):
            raise
        _forget_frames(error)
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            detail = "The provider could not be reached, or closed the connection."
            raise ProviderError(Failure.OUTAGE, detail) from error
        if isinstance(error, httpx.TimeoutException | TimeoutError):
            raise ProviderError(Failure.TIMEOUT, "The provider was silent for too long.") from error
        raise ProviderError(Failure.OUTAGE, "The connection to the provider broke.") from error


def _forget_frames(error: BaseException | None) -> None:
    """Drop the tracebacks, since aiohttp keeps errors in cycles that would hold the body in memory."""
    while error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        error = error.__cause__
