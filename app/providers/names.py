"""Interprets model names: which model a name stands for, who makes it, and how its host spells it."""

import re
from urllib.parse import urlsplit

from app.providers.hosts.known import host_for
from app.values.profile import Kind, ProviderConfig

_BEDROCK = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d+(?::\d+)?)?")
_FAMILIES = {
    "anthropic": r"claude-",
    "openai": r"gpt-\d|o\d\b",
    "deepseek": r"deepseek-",
    "google": r"gemini-",
}


def normalise_model(kind: Kind, model: str) -> str:
    """Return the name that models are compared by. A vendor's own host drops the `vendor/` prefix."""
    name, vendor = model.strip().lower(), host_for(kind).vendor
    return name.removeprefix(f"{vendor}/") if vendor else name


def base_model(provider: ProviderConfig, model: str) -> str:
    """Return the model that the profile's `base_models` gives for a name, or an empty string."""
    wanted = normalise_model(provider.kind, model)
    named = provider.base_models.items()
    return next((base for name, base in named if normalise_model(provider.kind, name) == wanted), "")


def bedrock_id(model: str) -> str | None:
    """Return the Bedrock id in a name or an ARN, such as `us.anthropic.claude-opus-5-5`, or else None."""
    name = model.lower().rpartition("/")[2]
    return name if _BEDROCK.fullmatch(name) else None


def geography(provider: ProviderConfig, model: str) -> str:
    """Return where Bedrock may process a call to the model, such as `eu` or `global`.

    It is empty for a name that stays in the region that is called. An ARN or a name in `base_models` that
    holds no id could lead anywhere, so each is a geography of its own.
    """
    name = normalise_model(Kind.BEDROCK, model)
    if found := bedrock_id(name):
        return re.split(r"\.?\b(?:anthropic|openai)\.", found)[0]
    return name if name.startswith("arn:") or base_model(provider, model) else ""


def vendors_name(model: str) -> str:
    """Return the name without what a cloud or a gateway has added to it."""
    name = model.strip().lower().rpartition("/")[2]
    if cloud := _BEDROCK.fullmatch(name):
        name = cloud[1]
    return name.replace(".", "-") if name.startswith("claude-") else name


def is_renamed(kind: Kind, model: str) -> bool:
    """Whether the name is a cloud's or a gateway's, such as `azure/gpt-5.5`."""
    return vendors_name(model) != normalise_model(kind, model)


def may_be_on_azure(provider: ProviderConfig, model: str) -> bool:
    """Whether the address is Azure's, or the name is a deployment's or has a gateway's prefix for Azure."""
    names = [model.lower(), *(urlsplit(address).hostname or "" for address in provider.base_url)]
    return bool(base_model(provider, model)) or any("azure" in name for name in names)


def vendor_of(model: str) -> str | None:
    """Return the company that makes the model, or None if its name does not tell."""
    name = vendors_name(model)
    return next((vendor for vendor, family in _FAMILIES.items() if re.match(family, name)), None)


def hosts_spelling(provider: ProviderConfig, model: str, profiles_model: str) -> str:
    """Return the name to send. A vendor's own API refuses `vendor/model`, which a gateway may require."""
    prefix, slash, name = model.partition("/")
    if not slash or prefix.lower() != host_for(provider.kind).vendor or base_model(provider, model):
        return model
    if "/" in profiles_model and _may_be_gateway(provider):
        return model
    return name.lower() if vendor_of(name) else name


def _may_be_gateway(provider: ProviderConfig) -> bool:
    """Whether a vendor's `kind` points at another's address. Chat gateways have a `kind` of their own."""
    host = host_for(provider.kind)
    return host.wire != "chat" and not all(host.owns(address) for address in provider.base_url)
