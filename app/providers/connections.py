"""Sets up outgoing connections: which certificates they trust, and how they outlast a silence."""

import socket
import ssl

_PROBING = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
"""The probes' timing. Each system has only some of these names, and macOS uses the second for the first."""

KEEP_ALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), n)
        for name, n in _PROBING.items()
        if hasattr(socket, name)
    ),
)
"""The socket options that turn probes on. Without them, a NAT gateway drops a long silent call."""


def tls_context() -> ssl.SSLContext:
    """Return a context that trusts `SSL_CERT_FILE`, `SSL_CERT_DIR` or else the system's store.

    It reads files, so call it in a thread. httpx's own context would trust certifi's list instead.
    """
    import httpx2  # slow to import

    return httpx2.create_ssl_context()
