"""Sends a client's own request to a provider, once. The reply comes uncompressed, and without our key."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from app.providers.exchange import Delivery, Outgoing, Response
from app.providers.redaction import KeyFilter
from app.providers.transport import Transport
from app.values.profile import ProviderConfig


@asynccontextmanager
async def forward(
    transport: Transport, provider: ProviderConfig, request: Outgoing, delivery: Delivery
) -> AsyncIterator[Response]:
    """Send the request and yield its response. Leaving the block early ends the provider's call."""
    # httpx takes all headers for Latin-1 if one is not UTF-8, which would garble the others.
    headers = {name: value.decode(errors="replace").encode() for name, value in request.headers.items()}
    async with transport.exchange(provider, request.replace(headers=headers), delivery) as response:
        yield _without_key(response.uncompressed())


def _without_key(response: Response) -> Response:
    if not response.key:
        return response
    body = KeyFilter(response.read, response.key, failed=response.status >= 300)
    headers = [(name, body.secret.hide(value)) for name, value in response.headers]
    return response.replace(headers=headers, read=body.read)
