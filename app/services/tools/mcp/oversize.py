"""Fails the request whose reply is over the size limit, since the SDK would hold any message whole."""

from collections.abc import AsyncIterator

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
