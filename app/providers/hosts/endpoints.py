"""Where a provider is, which key it gets, and which proxy leads there."""

import ipaddress
from collections.abc import Mapping
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from app.providers.errors import Failure, ProviderError
from app.values.profile import Kind, ProviderConfig

SIMULATOR_URL = "http://simulator.invalid"
"""Served inside this process. The name can never resolve."""

_DEFAULT_URLS = {
    Kind.ANTHROPIC: "https://api.anthropic.com",
    Kind.OPENAI: "https://api.openai.com/v1",
    Kind.OPENROUTER: "https://openrouter.ai/api/v1",
    Kind.DEEPSEEK: "https://api.deepseek.com",
    Kind.SIMULATOR: SIMULATOR_URL,
}
_KEY_VARIABLES = {
    Kind.ANTHROPIC: "ANTHROPIC_API_KEY",
    Kind.OPENAI: "OPENAI_API_KEY",
    Kind.OPENROUTER: "OPENROUTER_API_KEY",
    Kind.DEEPSEEK: "DEEPSEEK_API_KEY",
}


def endpoints(provider: ProviderConfig) -> tuple[str, ...]:
    return provider.base_url or (_DEFAULT_URLS[provider.kind],)


def api_key(provider: ProviderConfig, environ: Mapping[str, str]) -> str:
    """Empty for a server of the operator's own that has been given no key."""
    variable = provider.api_key_env or _KEY_VARIABLES.get(provider.kind)
    if variable is None:
        return ""
    key = environ.get(variable, "").strip()
    if not key and (provider.api_key_env or not provider.base_url):
        # An operator who pasted the key itself into `api_key_env` must not see it sent to clients.
        name = variable if variable.isidentifier() and variable.isupper() else "that `api_key_env` names"
        raise ProviderError(Failure.AUTH, f"The service's environment variable {name} is not set.")
    if not (key.isascii() and key.isprintable()):
        raise ProviderError(Failure.AUTH, f"The variable {variable} holds characters that no key has.")
    return key


def proxy_for(scheme: str, host: str, port: int | None, environ: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")

    proxy = setting(scheme) or setting("all")
    place = f"{host}:{port}" if port else host
    if not proxy or _is_loopback(host) or proxy_bypass_environment(place, {"no": setting("no")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
