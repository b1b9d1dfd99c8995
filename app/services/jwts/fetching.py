"""Fetches an issuer's discovery document and its signing keys."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from app.providers.connections import tls_context
from app.providers.hosts.endpoints import proxy_for
from app.services.jwts.tokens import ALGORITHMS
from app.values.addresses import is_loopback
from app.values.base import loads
from app.values.profile_checks import secure_url

if TYPE_CHECKING:
    import httpx
    from jwt import PyJWK

DISCOVERY_PATH = "/.well-known/openid-configuration"
_TIMEOUT_SECONDS = 5
_MAX_BYTES = 1024 * 1024
_MAX_KEYS = 100
"""The most keys that are kept, since a token that names no key is tried against them all."""
_HEADERS = {"accept": "application/json", "accept-encoding": "identity", "user-agent": "warmprefix"}


class IssuerError(Exception):
    """The issuer gave no usable keys. The message is for the operator."""


async def discover(issuer: str, environ: Mapping[str, str]) -> str:
    """Return the address of the issuer's keys, from its discovery document. Raises IssuerError."""
    url = issuer.rstrip("/") + DISCOVERY_PATH
    return keys_url_in(await _get(url, environ), issuer, url)


def keys_url_in(document: dict[str, Any], issuer: str, url: str) -> str:
    if (named := document.get("issuer")) != issuer:
        raise IssuerError(f"{url} names the issuer {named!r:.200}, but the profile has {issuer!r}.")
    try:
        found = secure_url(str(document.get("jwks_uri")))
    except ValueError as error:
        raise IssuerError(f"The jwks_uri of {url} {error}.") from None
    if is_loopback(urlsplit(found).hostname or "") and not is_loopback(urlsplit(issuer).hostname or ""):
        raise IssuerError(f"The jwks_uri of {url} is on this machine. If that is meant, set jwks_url.")
    return found


async def fetch_keys(url: str, environ: Mapping[str, str]) -> tuple[PyJWK, ...]:
    """Return the usable signing keys at this address, of which there is at least one. Raises IssuerError."""
    if keys := await asyncio.to_thread(signing_keys, await _get(url, environ)):
        return keys
    raise IssuerError(
        f"{url} lists no public signing key in `keys`. It needs RSA of 2048 bits or more, EC or EdDSA."
    )


def signing_keys(document: dict[str, Any]) -> tuple[PyJWK, ...]:
    """Parse a key set, leaving out what cannot prove a signature, such as a key for encryption."""
    listed = document.get("keys")
    members = listed[:_MAX_KEYS] if isinstance(listed, list) else []
    return tuple(
        key for member in members if _is_for_verifying(member) for key in _for_each_algorithm(member)
    )


def _is_for_verifying(member: object) -> bool:
    return (
        isinstance(member, dict)
        and member.get("use", "sig") == "sig"
        and "verify" in str(member.get("key_ops", "verify"))
        and "d" not in member  # anyone could sign with a private key that has been published
    )


def _for_each_algorithm(member: dict[str, Any]) -> Iterator[PyJWK]:
    """Yield the key for the algorithm that it states, or if it states none, for each that fits it."""
    import jwt

    for algorithm, key_type in ALGORITHMS.items():
        if member.get("kty") == key_type and member.get("alg") in (None, algorithm):
            try:
                key = jwt.PyJWK(member, algorithm)
                too_short = key.Algorithm.check_key_length(key.Algorithm.prepare_key(key.key))
            except jwt.PyJWTError:
                continue
            if not too_short:
                yield key


async def _get(url: str, environ: Mapping[str, str]) -> dict[str, Any]:
    """Fetch a JSON object. No redirect is followed, since it could lead to an address that is not secure."""
    body = bytearray()
    try:
        client = await asyncio.to_thread(_client, url, environ)
        async with asyncio.timeout(_TIMEOUT_SECONDS), client, client.stream("GET", url) as response:
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > _MAX_BYTES:
                    break
    except TimeoutError:
        raise IssuerError(f"{url} did not answer within {_TIMEOUT_SECONDS} seconds.") from None
    except Exception as error:  # httpx has no one class for a bad address, proxy, certificate or reply
        raise IssuerError(f"{url} could not be reached: {error!r:.200}.") from None
    if response.status_code != 200:
        raise IssuerError(f"{url} answered with status {response.status_code}.")
    if len(body) > _MAX_BYTES:
        raise IssuerError(f"{url} sent more than {_MAX_BYTES:,} bytes.")
    try:
        document = loads(bytes(body))
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise IssuerError(f"{url} did not send a JSON object.")
    return document


def _client(url: str, environ: Mapping[str, str]) -> httpx.AsyncClient:
    """Make a client with the proxy and the certificates that providers get. This reads files."""
    import httpx

    address = urlsplit(url)
    return httpx.AsyncClient(
        headers=_HEADERS,
        verify=tls_context() if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        proxy=proxy_for(address.scheme, address.hostname or "", address.port, environ),
        timeout=None,
        trust_env=False,
    )
