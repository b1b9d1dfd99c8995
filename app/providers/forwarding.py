"""Sends a client's own request to a provider, once, and gives back the reply unread."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from string import punctuation
from urllib.parse import quote

from yarl import URL

from app.providers.hosts.known import host_for
from app.providers.pools import Response, connection_faults
from app.providers.transport import Transport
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


@asynccontextmanager
async def forward(
    transport: Transport, provider: ProviderConfig, request: Outgoing
) -> AsyncIterator[Response]:
    """Leaving the block before the reply has ended closes the connection, which ends the provider's call."""
    host = host_for(provider.kind)
    # Anthropic's base URL stops before the version, and the others' include it.
    path = request.path if host.wire == "anthropic" else request.path.removeprefix("/v1")
    url, pool = transport.route(request.endpoint, path)
    if request.query:
        url = URL(
            f"{url}{'&' if url.raw_query_string else '?'}{quote(request.query, punctuation)}", encoded=True
        )
    headers = {
        name.decode("latin-1"): value.decode(errors="replace") for name, value in request.headers.items()
    }
    if request.with_key:
        headers |= transport.credentials(provider)
    with connection_faults():
        response = await pool.send(request.method, url, headers, request.body, provider.timeout)
        try:
            yield response
        finally:
            response.close()
