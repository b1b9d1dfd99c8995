"""Tells which addresses stay on this machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def leads_to_this_machine(host: str) -> bool:
    """Whether a request to the host must not go to a proxy. That includes `0.0.0.0`, which servers print."""
    return is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")
