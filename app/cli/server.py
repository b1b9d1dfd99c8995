"""Sets uvicorn up for many long connections, and to stop without failing a request."""

import asyncio
import ctypes
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

import uvicorn

from app.errors import StartupError
from app.settings import MIB

if TYPE_CHECKING:
    from app.services.container import Services

logger = logging.getLogger(__name__)

# A load balancer must close an idle connection first, and Google Cloud's keeps one for a fixed 600 s.
_KEEP_ALIVE_SECONDS = 620
_BACKLOG = 4096
_OPEN_FILES = 65536
_THREAD_SLICE_SECONDS = 0.001
"""A turn gives up the interpreter's lock at each statement, and waits this long behind any busy thread."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FLUSH_SECONDS = 3
"""The least time that clients get to read their last bytes once every turn has ended."""
_OTHER_REQUESTS_SECONDS = 60
"""The most time that is then left to a compaction, an export, or a client that has stopped reading."""
_GRACE_SECONDS = 5
"""How long after the drain the process ends, whatever it still waits for."""


def bind(host: str, port: int) -> socket.socket:
    """Take the address before anything else is opened. It accepts nothing until the server starts."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    if sys.platform != "win32":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host.strip("[]"), port))
    except OSError as error:
        listener.close()
        raise StartupError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    return listener


class Server(uvicorn.Server):
    def __init__(self, application: Callable[..., Any], services: "Services | None" = None) -> None:
        """`services` are those behind the application, which are drained first. The simulator has none."""
        config = uvicorn.Config(
            application,
            loop="auto",  # uvloop, wherever it exists
            http="httptools",
            ws="none",
            lifespan="on" if services else "off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_FLUSH_SECONDS,
        )
        super().__init__(config)
        self._services = services
        self._signalled = False
        self._delay = 0.0
        self._stopping: asyncio.Task[None] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        _allow_more_open_files()
        _reuse_large_buffers()
        await super().startup(sockets)
        gc.freeze()  # what start-up made lives for ever, and would only lengthen each collection
        sys.setswitchinterval(_THREAD_SLICE_SECONDS)
        for listener in sockets or ():
            host, port = listener.getsockname()[:2]
            logger.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begin to stop, or exit at once on a second signal. Unlike uvicorn, never raise it again."""
        if self._signalled:
            os._exit(0)  # like a kill, this loses nothing that was acknowledged
        self._signalled, drain = True, 0.0
        if self._services is not None:
            self._services.fail_readiness()
            drain = self._services.settings.drain_seconds
            if sig == signal.SIGTERM:  # whoever presses Ctrl-C has no load balancer to wait for
                self._delay = self._services.settings.shutdown_delay_seconds
        timer = threading.Timer(self._delay + drain + _GRACE_SECONDS, _give_up)
        timer.daemon = True
        timer.start()

    async def on_tick(self, counter: int) -> bool:
        """Tell uvicorn's main loop whether to end. It goes on listening until the drain is over."""
        if self._signalled and self._stopping is None:
            # A client that is told so closes its connection itself, and no request can cross our closing it.
            self.config.encoded_headers.append((b"connection", b"close"))
            self._stopping = asyncio.create_task(self._stop())
            counter = 0  # which makes uvicorn renew its headers now
        await super().on_tick(counter)
        return self._stopping is not None and self._stopping.done()

    async def _stop(self) -> None:
        if self._services is None:
            return
        if self._delay:
            logger.info("no longer ready; serving for %g s more, until load balancers notice", self._delay)
            await asyncio.sleep(self._delay)
        logger.info("stopping once running turns have finished; a second signal stops at once")
        deadline = time.monotonic() + self._services.settings.drain_seconds
        await self._services.drain()
        left = min(int(deadline - time.monotonic()), _OTHER_REQUESTS_SECONDS)
        self.config.timeout_graceful_shutdown = max(left, _FLUSH_SECONDS)


def _give_up() -> None:
    logger.warning("the time to stop has run out; unfinished turns fail once their leases expire")
    os._exit(1)


def _allow_more_open_files() -> None:
    """Raise the soft limit on open files, which is usually 1,024. A running turn holds two sockets."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _reuse_large_buffers() -> None:
    """Make glibc reuse large buffers. Fresh pages for each long request would double a turn's CPU time."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 8 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
