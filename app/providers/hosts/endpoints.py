"""Finds a provider's address, and the proxy that leads there."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from app.providers.hosts.known import host_for
from app.values.addresses import leads_to_this_machine
from app.values.profile import Kind, ProviderConfig

_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}


def endpoints(provider: ProviderConfig) -> tuple[str, ...]:
    """Return the base URLs. Each has a cache of its own, so Vertex's include the project and the region."""
    region = provider.region or ""
    if provider.kind is Kind.BEDROCK:
        return provider.base_url or (f"https://bedrock-runtime.{region}.amazonaws.com",)
    if provider.kind is Kind.VERTEX:
        own = f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com/v1"
        place = f"/projects/{provider.project}/locations/{region}"
        return tuple(base.rstrip("/") + place for base in provider.base_url or (own,))
    return provider.base_url or (host_for(provider.kind).address or "",)


def providers_in(environ: Mapping[str, str]) -> list[ProviderConfig]:
    """Return the providers that a profile without `[provider]` may use, first choice first."""
    found = []
    if address := environ.get("OPENAI_BASE_URL"):
        key = "OPENAI_API_KEY" if environ.get("OPENAI_API_KEY") else None
        # Sessions that began on Chat Completions at one of OpenAI's own addresses go on there.
        own = [Kind.OPENAI] if host_for(Kind.OPENAI).owns(address) else []
        found += [
            ProviderConfig.model_construct(kind=kind, base_url=(address.rstrip("/"),), api_key_env=key)
            for kind in (*own, Kind.OPENAI_COMPATIBLE)
        ]
    for kind in (Kind.ANTHROPIC, Kind.OPENAI):
        if environ.get(host_for(kind).key_variable or ""):
            found.append(ProviderConfig(kind=kind))
    return [*found, ProviderConfig(kind=Kind.SIMULATOR)]


def address_of(endpoint: str, path: str) -> SplitResult:
    """Return the URL of `path` under a base URL, whose query it keeps. Raises ValueError for a bad one."""
    base = urlsplit(endpoint)
    if base.scheme not in ("http", "https") or not base.hostname or "@" in base.netloc:
        raise ValueError("not a plain HTTP address")
    return base._replace(path=base.path.rstrip("/") + path, fragment="")


def proxy_for(scheme: str, host: str, port: int | None, environ: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")

    proxy, exempt = setting(scheme) or setting("all"), setting("no")
    place = f"{host}:{port}" if port else host
    if not proxy or leads_to_this_machine(host):
        return None
    if proxy_bypass_environment(place, {"no": exempt}) or _is_in_a_range(host, exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_in_a_range(host: str, listed: str) -> bool:
    """Whether the host is an address in one of the listed networks, such as `10.0.0.0/8`."""
    for entry in listed.split(","):
        with suppress(ValueError):  # either may be a name
            network = ipaddress.ip_network(entry.strip().replace("[", "").replace("]", ""), strict=False)
            if ipaddress.ip_address(host) in network:
                return True
    return False
