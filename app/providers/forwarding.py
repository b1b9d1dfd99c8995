"""Sends a client's own request to a provider, once. The reply comes uncompressed, and without our key."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from string import punctuation
from urllib.parse import quote

from yarl import URL

from app.providers.errors import Failure, ProviderError
from app.providers.hosts.known import host_for
from app.providers.pools import Response, connection_faults
from app.providers.redaction import without_key
from app.providers.transport import Transport
from app.values.base import Value
from app.values.compression import Damaged, decoder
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
    credentials = transport.credentials(provider) if request.with_key else {}
    with connection_faults():
        response = await pool.send(request.method, url, headers | credentials, request.body, provider.timeout)
        try:
            reply = _uncompressed(response)
            for value in credentials.values():
                reply = without_key(reply, value.removeprefix("Bearer "))
            yield reply
        finally:
            response.close()


def _uncompressed(response: Response) -> Response:
    """Some gateways compress a reply although they were asked not to."""
    coding = next((value for name, value in response.headers if name.lower() == b"content-encoding"), None)
    if coding is None or (decode := decoder(coding)) is None:
        return response
    pieces: Iterator[bytes] = iter(())

    async def read() -> bytes:
        nonlocal pieces
        try:
            while not (piece := next(pieces, b"")) and (chunk := await response.read()):
                pieces = decode(chunk)
        except Damaged:
            raise ProviderError(Failure.OUTAGE, "The provider's compressed reply is damaged.") from None
        return piece

    headers = [pair for pair in response.headers if pair[0].lower() != b"content-encoding"]
    return response._replace(headers=headers, read=read)
