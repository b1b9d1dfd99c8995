"""Sends a client's own request to a provider, once, and gives back the reply unread."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

import httpx

from app.providers.hosts.known import host_for
from app.providers.transport import Transport, connection_faults, timeouts
from app.values.base import Value
from app.values.profile import ProviderConfig


class Outgoing(Value):
    endpoint: str
    method: str
    path: str
    """As the vendors spell it, from `/v1` on."""
    query: bytes
    headers: dict[bytes, bytes]
    body: bytes
    with_key: bool
    """Whether the profile's key is added."""


class RawReply(Value):
    status: int
    headers: list[tuple[bytes, bytes]]
    chunks: AsyncIterator[bytes]


@asynccontextmanager
async def forward(
    transport: Transport, provider: ProviderConfig, request: Outgoing
) -> AsyncIterator[RawReply]:
    """Leaving the block before the reply has ended closes the connection, which ends the provider's call."""
    host = host_for(provider.kind)
    # Anthropic's base URL stops before the version, and the others' include it.
    path = request.path if host.wire == "anthropic" else request.path.removeprefix("/v1")
    url, pool = transport.route(request.endpoint, path)
    if request.query:
        url = url.copy_with(query=b"&".join(filter(None, (url.query, request.query))))
    headers = dict(request.headers)
    if request.with_key:
        headers |= {name.encode(): value.encode() for name, value in transport.credentials(provider).items()}
    outgoing = httpx.Request(
        request.method, url, headers=headers, content=request.body, extensions={"timeout": timeouts(provider)}
    )
    with connection_faults():
        response = await pool.handle_async_request(outgoing)
        stream = cast(httpx.AsyncByteStream, response.stream)
        try:
            yield RawReply(response.status_code, response.headers.raw, aiter(stream))
        finally:
            await stream.aclose()
