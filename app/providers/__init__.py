"""Calls model providers: three wire formats, one transport, and what is known about each model."""

from app.providers.errors import Failure, ProviderError
from app.providers.hosts.endpoints import endpoints, providers_in
from app.providers.hosts.host import Host
from app.providers.hosts.known import SIMULATOR_URL, host_for
from app.providers.models import Traits, default_model, traits
from app.providers.names import (
    base_model,
    bedrock_id,
    geography,
    hosts_spelling,
    is_renamed,
    may_be_on_azure,
    normalise_model,
    vendor_of,
)
from app.providers.prices import Rates, context_window, longer_lifetime, rates
from app.providers.transport import Transport
from app.providers.wires.base import Wire, is_inline
from app.providers.wires.formats import wire_for, wire_of

__all__ = [
    "SIMULATOR_URL",
    "Failure",
    "Host",
    "ProviderError",
    "Rates",
    "Traits",
    "Transport",
    "Wire",
    "base_model",
    "bedrock_id",
    "context_window",
    "default_model",
    "endpoints",
    "geography",
    "host_for",
    "hosts_spelling",
    "is_inline",
    "is_renamed",
    "longer_lifetime",
    "may_be_on_azure",
    "normalise_model",
    "providers_in",
    "rates",
    "traits",
    "vendor_of",
    "wire_for",
    "wire_of",
]
