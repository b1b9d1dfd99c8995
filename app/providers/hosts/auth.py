"""Adds a host's key to a finished request."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from app.providers.errors import Failure, ProviderError
from app.providers.hosts.known import host_for
from app.values.profile import ProviderConfig

if TYPE_CHECKING:
    import httpx


def add_credentials(request: "httpx.Request", provider: ProviderConfig, environ: Mapping[str, str]) -> str:
    """Add the provider's key to the request, and return the key so that it can be hidden in the reply."""
    if key := api_key(provider, environ):
        header = _key_header(provider)
        request.headers[header] = f"Bearer {key}" if header == "authorization" else key
    return key


def api_key(provider: ProviderConfig, environ: Mapping[str, str]) -> str:
    """Return the provider's key. It is empty if none is given for a cloud or for an operator's own server."""
    host = host_for(provider.kind)
    variable = provider.api_key_env or host.key_variable
    if variable is None:
        return ""
    key = environ.get(variable, "").strip()
    if not key and (provider.api_key_env or not (provider.base_url or host.cloud)):
        # An operator who pasted the key itself into `api_key_env` must not see it sent to clients.
        name = variable if variable.isidentifier() and variable.isupper() else "that `api_key_env` names"
        raise ProviderError(Failure.AUTH, f"The service's environment variable {name} is not set.")
    if not (key.isascii() and key.isprintable()):
        raise ProviderError(Failure.AUTH, f"The variable {variable} holds characters that no key has.")
    return key


def _key_header(provider: ProviderConfig) -> str:
    host = host_for(provider.kind)
    if provider.key_header:
        return provider.key_header
    if host.wire != "anthropic" and any("?api-version=" in address for address in provider.base_url):
        return "api-key"  # Azure's dated API
    return host.key_header
