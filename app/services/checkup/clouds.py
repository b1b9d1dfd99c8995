"""Finds what would keep a profile from reaching Bedrock or Vertex. It may fetch a token."""

from app.providers import ProviderError, geography, host_for, hosts_spelling
from app.services.core import Core
from app.values.profile import Kind, ProfileConfig, ProviderConfig

_AREAS = {"us": "us", "eu": "eu", "apac": "ap", "jp": "ap", "au": "ap"}
"""For the prefix of a Bedrock inference profile, how the names of its regions begin."""


async def cloud_errors(core: Core, config: ProfileConfig) -> list[str]:
    """List the first fault of each table that uses a cloud, with what to do about it."""
    errors: dict[str, str] = {}
    for key, provider, model in core.targets.uses(config):
        table = key.rpartition(".")[0] or "provider"
        if table in errors or not host_for(provider.kind).cloud:
            continue
        try:
            await core.transport.clouds.check(provider, hosts_spelling(provider, model, model))
        except ProviderError as error:
            errors[table] = error.detail
        else:
            if fault := _in_another_area(provider, model):
                errors[table] = fault
    return [f"[{table}]: {fault}" for table, fault in errors.items()]


def _in_another_area(provider: ProviderConfig, model: str) -> str | None:
    """Say so if the id is of one continent and the region of another. Regions between them go unjudged."""
    prefix = geography(provider, model)
    area = (provider.region or "").partition("-")[0]
    if provider.kind is not Kind.BEDROCK or area not in _AREAS.values() or _AREAS.get(prefix, area) == area:
        return None
    return (
        f'{model}: an id that begins with "{prefix}." cannot be called from {provider.region}. '
        "Change `region`, or use an id that Bedrock lists for that region."
    )
