"""Fails the body of a reply once its provider has been silent for too long."""

import asyncio
import math

import aiohttp
from aiohttp.client_proto import ResponseHandler

_CHECK_SECONDS = 1.0
_LEAST_CHECKS = 10


class SilenceLimit:
    """Takes the read timeout over from aiohttp, which would make a new timer for every chunk.

    It looks for new bytes now and then, so it may be late by a tenth of the limit, or a second if less.
    """

    def __init__(self, protocol: ResponseHandler, body: aiohttp.StreamReader) -> None:
        self._protocol, self._body = protocol, body
        self._limit = protocol.read_timeout or math.inf
        protocol.read_timeout = None  # the connection's next request sets its own
        protocol.start_timeout()  # with no timeout, this only cancels the running timer
        self._wait(silent=0)
        body.on_eof(self._stop)

    def _wait(self, silent: float) -> None:
        pause = min(self._limit / _LEAST_CHECKS, _CHECK_SECONDS)
        self._received = self._body.total_bytes
        self._timer = asyncio.get_running_loop().call_later(pause, self._check, silent + pause)

    def _check(self, silent: float) -> None:
        if (transport := self._protocol.transport) is None:
            return
        # While a slow client of the relay keeps us from reading, the silence is not the provider's.
        if self._body.total_bytes > self._received or not transport.is_reading():
            self._wait(silent=0)
        elif silent < self._limit:
            self._wait(silent)
        else:
            self._body.set_exception(aiohttp.SocketTimeoutError("The reply has stalled."))

    def _stop(self) -> None:
        self._timer.cancel()
