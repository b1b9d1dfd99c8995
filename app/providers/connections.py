"""How an outgoing connection is set up: which certificates it trusts, and how it outlasts a silence."""

import socket
import ssl

_PROBING = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
"""Each system has some of these names. macOS calls the first `TCP_KEEPALIVE`."""

KEEP_ALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), n)
        for name, n in _PROBING.items()
        if hasattr(socket, name)
    ),
)
"""Socket options. Without probes, a NAT gateway forgets a connection while a model thinks for minutes."""


def tls_context() -> ssl.SSLContext:
    """Trust `SSL_CERT_FILE`, `SSL_CERT_DIR` or else the system's store. It reads files, so use a thread."""
    import httpx2  # slow to import

    return httpx2.create_ssl_context()
