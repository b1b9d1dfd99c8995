"""Finds what would keep a profile from reaching Bedrock or Vertex. It may fetch a token."""

from app.providers import ProviderError, bedrock_id, default_model, host_for, hosts_spelling
from app.services.core import Core
from app.values.profile import Kind, ProfileConfig, ProviderConfig

_AREAS = {"us": "us", "eu": "eu", "apac": "ap", "jp": "ap", "au": "ap"}
"""For the prefix of a Bedrock inference profile, how the names of its regions begin."""


async def cloud_errors(core: Core, config: ProfileConfig) -> list[str]:
    """List the first fault of each table that uses a cloud, with what to do about it."""
    own_provider, own_model = core.targets.provider(config), core.targets.model(config)
    uses = {"provider": (own_provider, own_model)}
    for table, other in (("fallback", config.fallback), ("review", config.review), ("judge", config.judge)):
        if other and (other.provider or other.model):
            provider = other.provider or own_provider
            uses[table] = provider, other.model or config.model or default_model(provider.kind)

    errors = []
    for table, (provider, model) in uses.items():
        if not host_for(provider.kind).cloud:
            continue
        try:
            await core.transport.clouds.check(provider, hosts_spelling(provider, model, model))
        except ProviderError as error:
            errors.append(f"[{table}]: {error.detail}")
        else:
            errors += [f"[{table}]: {fault}"] if (fault := _in_another_area(provider, model)) else []
    return errors


def _in_another_area(provider: ProviderConfig, model: str) -> str | None:
    """Say so if the id is of one continent and the region of another. Regions between them go unjudged."""
    prefix = (bedrock_id(model) or "").partition(".")[0]
    area = (provider.region or "").partition("-")[0]
    if provider.kind is not Kind.BEDROCK or area not in _AREAS.values() or _AREAS.get(prefix, area) == area:
        return None
    return (
        f'An id that begins with "{prefix}." cannot be called from {provider.region}. '
        "Change `region`, or use an id that Bedrock lists for that region."
    )
