"""The relay: forwards a client's own requests to the provider, and watches what they do to its cache."""

from app.services.relay.service import Relay

__all__ = ["Relay"]
