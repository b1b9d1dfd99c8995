"""Reads a provider's error as it passes to the client."""

from collections.abc import Callable

from app.providers.exchange import Response, parse_document
from app.providers.redaction import MAX_ERROR_BYTES


def watching_error(response: Response, on_end: Callable[[object], None]) -> Response:
    """Return the same response, which gives its parsed body to `on_end` once it has been read."""
    kept = bytearray()

    async def read() -> bytes:
        if chunk := await response.read():
            kept.extend(chunk[: MAX_ERROR_BYTES - len(kept)])
        else:
            on_end(parse_document(bytes(kept)))
        return chunk

    return response.replace(read=read)
