"""Turns Bedrock's binary event stream into Anthropic's server-sent events."""

import struct
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from app.providers.errors import Failure, ProviderError
from app.values.base import loads, parse_json
from app.values.json_access import as_object, member


class _Chunk(msgspec.Struct):
    event: bytes = msgspec.field(name="bytes")


class _Event(msgspec.Struct):
    type: str = ""


class Frames:
    """Reads frames with botocore, which must be loaded already, and gives each as one event."""

    def __init__(
        self, read: Callable[[], Awaitable[bytes]], error_of: Callable[[str, dict[str, Any]], bytes]
    ) -> None:
        """`error_of` gets an exception's name and members, and returns the JSON of its event."""
        from botocore.eventstream import EventStreamBuffer, ParserError

        self._next = read
        self._error_of = error_of
        self._buffer = EventStreamBuffer()
        self._faults = (ParserError, struct.error, LookupError, ValueError, RecursionError)
        self._unframed_bytes = 0
        self._damaged = False

    async def read(self) -> bytes:
        """Return the next events, or empty bytes at the end. Those before a damaged frame still come."""
        events: list[bytes] = []
        while not events:
            if self._damaged:
                raise ProviderError(Failure.OUTAGE, "Bedrock's stream is damaged.")
            if not (chunk := await self._next()):
                if self._unframed_bytes:
                    raise ProviderError(Failure.OUTAGE, "Bedrock's stream ended in the middle of a frame.")
                break
            self._buffer.add_data(chunk)
            self._unframed_bytes += len(chunk)
            try:
                for frame in self._buffer:
                    self._unframed_bytes -= frame.prelude.total_length
                    if event := self._event(frame.headers, frame.payload):
                        events.append(event)
            except self._faults:
                self._damaged = True
        return b"".join(events)

    def _event(self, headers: dict[str, Any], payload: bytes) -> bytes | None:
        match headers.get(":message-type"):
            case "exception":
                data = self._error_of(str(headers.get(":exception-type")), as_object(loads(payload or b"{}")))
            case "error":
                data = self._error_of(
                    str(headers.get(":error-code")), {"message": headers.get(":error-message")}
                )
            case _ if headers.get(":event-type") == "chunk":
                data = msgspec.json.decode(payload, type=_Chunk).event
            case _:
                return None
        name = _name_of(data)
        if not name.isidentifier():
            return None
        return b"event: %b\ndata: %b\n\n" % (name.encode(), b"\ndata: ".join(data.splitlines()))


def _name_of(event: bytes) -> str:
    try:
        return msgspec.json.decode(event, type=_Event).type
    except msgspec.DecodeError:  # a delta may end in half of a surrogate pair
        return str(member(parse_json(event, forgiving=True)[0], "type") or "")
