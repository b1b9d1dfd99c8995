"""Finds a port for a program that opens its own socket."""

import random
import socket
from contextlib import suppress


def free_port():
    """Choose below the range that the system hands out, or any new connection could take the port first."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_768)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
