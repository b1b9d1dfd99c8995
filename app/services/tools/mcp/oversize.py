"""Fails the request whose reply is over the size limit, since the SDK would hold any message whole."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import anyio
import httpx2

from app.services.tools.mcp.guard import MAX_MESSAGE_BYTES


class TooLarge(httpx2.StreamError):
    """A message was not read. The SDK fails only the one request for an error of this base class."""

    def __init__(self) -> None:
        super().__init__(f"the server sent a message over the {MAX_MESSAGE_BYTES} byte limit.")


async def limit_body(response: httpx2.Response) -> None:
    """Limit an HTTP reply's size after decompression. In a stream of events, the SDK limits each event."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        whole = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
        response.headers.pop("content-encoding", None)
        response.stream = _LimitedBody(whole)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, whole: httpx2.Response) -> None:
        self._whole = whole

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._whole.aiter_bytes():
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise TooLarge
            yield chunk

    async def aclose(self) -> None:
        await self._whole.aclose()


class OpenRequests:
    """The requests that wait for a reply.

    A child process sends all replies down one pipe, so a message that was dropped unread may have been for
    any of them. Once the others have their replies, the request that is left fails.
    """

    def __init__(self) -> None:
        self._open: set[anyio.CancelScope] = set()
        self._open_at_a_drop: set[anyio.CancelScope] = set()
        self._dropped = 0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Enclose one request. Raises `TooLarge` if its reply was dropped."""
        with anyio.CancelScope() as request:
            self._open.add(request)
            try:
                yield
            finally:
                self._open.remove(request)
                self._open_at_a_drop.discard(request)
                self._fail_those_left()
        if request.cancelled_caught:
            raise TooLarge

    def message_dropped(self) -> None:
        self._dropped += 1
        self._open_at_a_drop |= self._open
        self._fail_those_left()

    def _fail_those_left(self) -> None:
        if len(self._open_at_a_drop) <= self._dropped:
            for request in self._open_at_a_drop:
                request.cancel()
            self._open_at_a_drop, self._dropped = set(), 0
