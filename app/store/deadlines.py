"""Lets the event loop give up on a transaction, and free the thread that waits for the database's answer."""

import socket
import sqlite3
import threading
from contextlib import suppress
from typing import Any


class Overdue(Exception):
    """The transaction was given up before it had a connection."""


class Attempt:
    """One call to the database, which any thread may `abort`. Its own thread names its connection."""

    def __init__(self) -> None:
        self.aborted = False
        self._lock = threading.Lock()
        self._reader: sqlite3.Connection | None = None
        self._socket: int | None = None

    def watch(self, connection: Any) -> None:
        self.unwatch()
        with self._lock:
            if self.aborted:
                raise Overdue
            if isinstance(connection, sqlite3.Connection):
                self._reader = connection
            else:  # a copy, because the driver may close its own, whose number another socket then gets
                self._socket = socket.dup(connection.fileno())

    def unwatch(self) -> None:
        with self._lock:
            if self._socket is not None:
                socket.close(self._socket)
            self._reader = self._socket = None

    def abort(self) -> None:
        """Stop the call by cutting its connection, since a silent server would not hear a cancel request."""
        with self._lock:
            self.aborted = True
            if self._reader is not None:
                self._reader.interrupt()
            if self._socket is not None:
                with suppress(OSError), socket.socket(fileno=socket.dup(self._socket)) as link:
                    link.shutdown(socket.SHUT_RDWR)
