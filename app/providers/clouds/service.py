"""Takes a Messages request to a cloud and its response back, with the credentials that each attempt needs."""

import asyncio
import time
from collections.abc import Mapping

from app.providers.clouds.bedrock import Bedrock
from app.providers.clouds.calls import Call, Cloud, Identity, Refusal, read_call
from app.providers.clouds.refusals import error_body, misconfigured
from app.providers.clouds.vertex import Vertex
from app.providers.errors import Failure, ProviderError, innermost
from app.providers.exchange import Outgoing, Response
from app.providers.hosts.auth import api_key
from app.providers.hosts.endpoints import address_of
from app.values.base import Value
from app.values.json_access import member
from app.values.profile import Kind, ProviderConfig

_CREDENTIALS_SECONDS = 30
_RENEWAL_SECONDS = 2
"""How long a call waits for a new token while the last one is still good."""


class Adapted(Value):
    """A request as its cloud takes it, credentials included, with what its response will need."""

    outgoing: Outgoing
    identity: Identity | None
    """None if the request carries its client's own key."""
    counts: bool


class Clouds:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._clouds: dict[Kind, Cloud] = {Kind.BEDROCK: Bedrock(environ), Kind.VERTEX: Vertex(environ)}
        self._searches: dict[Kind, asyncio.Task[Identity | ProviderError]] = {}
        self._last: dict[Kind, Identity] = {}

    async def check(self, provider: ProviderConfig, model: str) -> None:
        """Raise the `ProviderError` that a call would end in before it is sent. This may fetch a token."""
        cloud = self._clouds[provider.kind]
        await asyncio.to_thread(cloud.check_region, provider.region or "")
        try:
            cloud.check_model(provider, model)
        except Refusal as refusal:
            raise misconfigured(f"{model}: {refusal.message}") from None
        await self._identity(provider)

    async def request(self, provider: ProviderConfig, outgoing: Outgoing) -> Adapted | Response:
        """Return what to send for one attempt, or the answer to a request that the cloud cannot take."""
        cloud = self._clouds[provider.kind]
        try:
            call = await asyncio.to_thread(_checked_call, cloud, provider, outgoing)
        except Refusal as refusal:
            return Response.of_json(refusal.status, error_body(refusal, ()))
        identity = await self._identity(provider) if outgoing.with_key else None
        adapted = await asyncio.to_thread(_adapted, cloud, provider, outgoing, call, identity)
        return Adapted(adapted, identity, call.counts)

    async def response(self, provider: ProviderConfig, sent: Adapted, response: Response) -> Response:
        """Return the response as Anthropic's own API would have given it."""
        cloud, identity = self._clouds[provider.kind], sent.identity or Identity("")
        private = identity.token, identity.access_key, provider.project or ""
        response = response.uncompressed().replace(key=identity.token or identity.access_key)
        if response.status < 300:
            return await cloud.response(response, private, counts=sent.counts)
        error = innermost(await response.document())
        if str(error.get("type")).endswith("_error"):  # both clouds pass some of Anthropic's own errors on
            code = member(error, "details", "error_code") or ""
            refusal = Refusal(response.status, str(error.get("message") or ""), str(code))
        else:
            refusal = cloud.refusal(response, error)
        if refusal.status == 401 and sent.identity and not api_key(provider, self._environ):
            cloud.forget_identity()
            self._last.pop(provider.kind, None)
            # New credentials may pass. The transport obeys this header, and so do relayed clients' SDKs.
            response = response.replace(headers=[*response.headers, (b"x-should-retry", b"true")])
        return response.replace(status=refusal.status).with_json(error_body(refusal, private))

    async def _identity(self, provider: ProviderConfig) -> Identity:
        """Return the profile's key, or else the service's own credentials at the cloud.

        Calls that come together share one search, so a slow source of credentials holds only one thread.
        A token is renewed early, so if that fails or is slow, the last one serves until it ends.
        """
        if key := api_key(provider, self._environ):
            return Identity(key)
        search = self._searches.get(provider.kind)
        if search is None or search.done():
            search = asyncio.create_task(asyncio.to_thread(_search, self._clouds[provider.kind]))
            self._searches[provider.kind] = search
        seconds = _RENEWAL_SECONDS if self._unexpired(provider.kind) else _CREDENTIALS_SECONDS
        await asyncio.wait([search], timeout=min(provider.timeout, seconds))
        if isinstance(found := search.result() if search.done() else None, Identity):
            self._last[provider.kind] = found
            return found
        if last := self._unexpired(provider.kind):
            return last
        if found is None:
            raise ProviderError(Failure.TIMEOUT, "The source of the cloud's credentials is silent.")
        raise found.detached()

    def _unexpired(self, kind: Kind) -> Identity | None:
        last = self._last.get(kind)
        return last if last and last.expires > time.time() else None


def _search(cloud: Cloud) -> Identity | ProviderError:
    try:
        return cloud.identity()
    except ProviderError as error:
        return error.detached()


def _checked_call(cloud: Cloud, provider: ProviderConfig, outgoing: Outgoing) -> Call:
    cloud.check_region(provider.region or "")
    call = read_call(outgoing, cloud.name)
    cloud.check_model(provider, call.model)
    return call


def _adapted(
    cloud: Cloud, provider: ProviderConfig, outgoing: Outgoing, call: Call, identity: Identity | None
) -> Outgoing:
    path, headers, body = cloud.request(provider, call)
    request = outgoing.replace(path=path, query=b"", headers=headers, body=body, with_key=False)
    if identity is not None:
        url = address_of(request.endpoint, path).geturl()
        return request.replace(
            headers=headers | cloud.authorise(request, url, provider.region or "", identity)
        )
    if key := headers.pop(b"x-api-key", None):  # where an Anthropic SDK puts its client's own key
        headers.setdefault(b"authorization", b"Bearer " + key)
    return request
