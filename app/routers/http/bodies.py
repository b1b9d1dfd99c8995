"""Receives a body. It counts as in flight only once it is whole, so a slow sender keeps nobody waiting."""

import asyncio
import io
import logging
import tempfile
from typing import IO

from fastapi import Request

from app.errors import Problem
from app.services.runtime.in_flight import UNCOUNTED_BYTES, Hold, InFlight, Sender, current_hold, no_room
from app.settings import Settings
from app.values.budgets import Scope

logger = logging.getLogger(__name__)

_BYTES_A_BRACKET = 200


async def read_body(request: Request, settings: Settings, limit: int | None = None) -> bytes:
    """Read a body of up to `limit` or `max_body_bytes`, and count it against the caller's share."""
    limit, declared = limit or settings.max_body_bytes, request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)
    arrival = _Arrival(request.app.state.services.in_flight, _sender(request))
    try:
        await _receive(request, arrival, limit, settings.body_timeout)
        if arrival.size > UNCOUNTED_BYTES:
            await hold_bytes(request, arrival.size)
        return await arrival.whole()
    except OSError as error:
        logger.warning("a body could not wait in a temporary file: %s", error.strerror)
        raise no_room() from None
    finally:
        arrival.close()


async def hold_bytes(request: Request, size: int) -> None:
    """Set the request's count of bytes in flight to `size`. Raising it may have to wait for room."""
    if (hold := current_hold.get()) is None:
        current_hold.set(hold := Hold(request.app.state.services.in_flight, _sender(request)))
    await hold.resize(size)


def hold_structure(raw: bytes) -> None:
    """Count a JSON body's objects and arrays as bytes in flight, since each grows a lot when parsed."""
    if len(raw) > UNCOUNTED_BYTES and (hold := current_hold.get()):
        hold.add(_BYTES_A_BRACKET * (raw.count(b"{") + raw.count(b"[")))


async def _receive(request: Request, arrival: "_Arrival", limit: int, timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout) as silence:
            async for chunk in request.stream():
                if arrival.size + len(chunk) > limit:
                    raise _too_large(limit)
                arrival.add(chunk)
                if len(chunk) and arrival.size > UNCOUNTED_BYTES:
                    silence.reschedule(asyncio.get_running_loop().time() + timeout)
    except TimeoutError:
        raise Problem(408, "body_timeout", f"The rest of the body did not come in {timeout:g} s.") from None


class _Arrival:
    """A body that is still arriving. It stays in memory while there is room, then in a temporary file."""

    def __init__(self, in_flight: InFlight, sender: Sender) -> None:
        self._in_flight, self._sender = in_flight, sender
        self._memory = io.BytesIO()  # it grows in place, and gives its bytes up without a copy
        self._file: IO[bytes] | None = None
        self._allowance, self._taken = in_flight.arriving_in_memory, 0
        self.size = 0

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if not self._has_room() and not (self._file is None and self._move_to_disk()):
            raise no_room()
        (self._file or self._memory).write(chunk)

    async def whole(self) -> bytes:
        if self._file is None:
            return self._memory.getvalue()
        self._file.seek(0)
        return await asyncio.to_thread(self._file.read, self.size)

    def close(self) -> None:
        self._give_back()
        (self._file or self._memory).close()

    def _has_room(self) -> bool:
        if self.size > UNCOUNTED_BYTES:
            counted = min(self.size, self._in_flight.arriving_on_disk.share_of(self._sender))
            if not self._allowance.take_now(self._sender, counted - self._taken):
                return False
            self._taken = counted
        return True

    def _move_to_disk(self) -> bool:
        self._give_back()
        self._allowance = self._in_flight.arriving_on_disk
        if not self._has_room():
            return False
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(self._memory.getvalue())
        self._memory.close()
        return True

    def _give_back(self) -> None:
        if self._taken:
            self._allowance.give_back(self._sender, self._taken)
            self._taken = 0


def _sender(request: Request) -> Sender:
    if (caller := getattr(request.state, "caller", None)) is None:
        return Sender("")  # the console's sign-in form has no caller yet
    tenant, browser = caller.own_tenant, caller.browser
    if browser is None:
        return Sender(tenant)
    return Sender(
        tenant, Scope(tenant, user=browser.user, session=None if browser.user else browser.session_id)
    )


def _too_large(limit: int) -> Problem:
    return Problem(413, "body_too_large", f"The body is larger than the limit of {limit} bytes.")
