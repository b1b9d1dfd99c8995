"""One HTTP exchange over ASGI."""

import asyncio
import json
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any

import msgspec

from app.simulator.exchange import Event

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

POLL_SECONDS = 0.005


class Disconnected(Exception):
    """The client has gone."""


class Connection:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send

    async def read(self, limit: int) -> tuple[bytes, int]:
        """Return the body, cut short soon after the limit, and its full size."""
        chunks, size = [], 0
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise Disconnected
            chunk = message.get("body", b"")
            if size <= limit:
                chunks.append(chunk)
            size += len(chunk)
            if not message.get("more_body"):
                return b"".join(chunks), size

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        await self._start(
            status, {"content-type": "application/json", "content-length": str(len(body)), **headers}
        )
        await self.end(body)

    async def start_stream(self, headers: Mapping[str, str]) -> None:
        await self._start(200, {"content-type": "text/event-stream; charset=utf-8", **headers})

    async def stream(self, events: Iterable[Event]) -> None:
        for event in events:
            await self._send({"type": "http.response.body", "body": _frame(event), "more_body": True})

    async def end(self, body: bytes = b"") -> None:
        await self._send({"type": "http.response.body", "body": body})

    async def wait_for(self, gate: threading.Event | None) -> None:
        if gate:
            await self._wait_until(gate.is_set)

    async def stall(self, seconds: float) -> None:
        if seconds:
            deadline = time.monotonic() + seconds
            await self._wait_until(lambda: time.monotonic() >= deadline)

    async def _wait_until(self, ready: Callable[[], bool]) -> None:
        # Polling, because a thread blocked on a gate that nobody opens could not be cancelled.
        gone = asyncio.ensure_future(self._receive())
        try:
            while not ready():
                await asyncio.wait([gone], timeout=POLL_SECONDS)
                if gone.done():
                    raise Disconnected
        finally:
            gone.cancel()

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        unique = {name.lower().encode(): str(value).encode() for name, value in headers.items()}
        await self._send({"type": "http.response.start", "status": status, "headers": list(unique.items())})


def encode(value: object) -> bytes:
    """Encode JSON in UTF-8, except that a lone surrogate is sent as an escape."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_escaped(value))


def _escaped(value: object) -> object:
    if isinstance(value, str):
        return msgspec.Raw(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace"))
    if isinstance(value, dict):
        return {name: _escaped(item) for name, item in value.items()}
    return [_escaped(item) for item in value] if isinstance(value, list) else value


def _frame(event: Event) -> bytes:
    if isinstance(event.data, str):
        return b"data: %b\n\n" % event.data.encode()
    name = f"event: {event.data['type']}\n" if "type" in event.data else ""
    return b"%bdata: %b\n\n" % (name.encode(), encode(event.data))
