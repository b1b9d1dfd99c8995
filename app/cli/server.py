"""Sets uvicorn up for many long connections, and to stop without cutting a turn short."""

import ctypes
import gc
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import FrameType
from typing import Any, Literal

import uvicorn

from app.errors import StartupError
from app.settings import MIB

logger = logging.getLogger(__name__)

# A load balancer must close an idle connection first, and Google Cloud's keeps one for a fixed 600 s.
_KEEP_ALIVE_SECONDS = 620
_BACKLOG = 4096
_OPEN_FILES = 65536
_THREAD_SLICE_SECONDS = 0.001
"""A turn gives up the interpreter's lock at each statement, and waits this long behind any busy thread."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FLUSH_SECONDS = 3
"""How long clients get to read their last bytes once every turn has ended."""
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
    def __init__(
        self,
        application: Callable[..., Any],
        *,
        drain: Callable[[], Coroutine[Any, Any, None]] | None = None,
        drain_seconds: float = 0,
        lifespan: Literal["on", "off"] = "on",
    ) -> None:
        config = uvicorn.Config(
            application,
            loop="auto",  # uvloop, wherever it exists
            http="httptools",
            ws="none",
            lifespan=lifespan,
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_FLUSH_SECONDS,
        )
        super().__init__(config)
        self._drain = drain
        self._exit_timer = threading.Timer(drain_seconds + _GRACE_SECONDS, _give_up)
        self._exit_timer.daemon = True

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
        if self.should_exit:
            os._exit(0)  # like a kill, this loses nothing that was acknowledged
        self.should_exit = True
        self._exit_timer.start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain while still listening, so that a client can follow or cancel its turn until it ends."""
        if self._drain is not None:
            logger.info("stopping once running turns have finished")
            await self._drain()
        await super().shutdown(sockets)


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
