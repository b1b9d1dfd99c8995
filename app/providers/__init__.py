"""Talking to model providers: three wire formats, one transport, and what is known about each model."""

from app.providers.errors import Failure, ProviderError
from app.providers.hosts.endpoints import endpoints, providers_in
from app.providers.hosts.host import Host
from app.providers.hosts.known import SIMULATOR_URL, host_for
from app.providers.models import Traits, default_model, normalise_model, traits
from app.providers.prices import Rates, context_window, rates
from app.providers.transport import Transport
from app.providers.wires.base import Wire
from app.providers.wires.formats import wire_for

__all__ = [
    "SIMULATOR_URL",
    "Failure",
    "Host",
    "ProviderError",
    "Rates",
    "Traits",
    "Transport",
    "Wire",
    "context_window",
    "default_model",
    "endpoints",
    "host_for",
    "normalise_model",
    "providers_in",
    "rates",
    "traits",
    "wire_for",
]
