"""Server-sent events."""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from fastapi.responses import StreamingResponse
from msgspec.structs import asdict
from starlette.types import Message, Send

from app.schemas.turns import NoticeOut, TurnOut
from app.services.turns.feeds import Encoded, Feed
from app.values.base import dumps
from app.values.events import (
    Event,
    NoticeGiven,
    ReasoningDelta,
    StepStarted,
    TextDelta,
    ToolAnswered,
    ToolCalled,
    ToolDelta,
    ToolDropped,
    TurnFinished,
    TurnStarted,
)

KEEP_ALIVE = b": keep-alive\n\n"
MAX_CHUNK = 64 * 1024
_WORTH_SHARING = MAX_CHUNK // 2
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_EVENT = {
    "type": "object",
    "description": "One event. Its data is JSON text.",
    "required": ["data"],
    "properties": {name: {"type": "string"} for name in ("id", "event", "data")},
}
EVENT_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {"schema": _EVENT}}}}


Writer = Callable[[Send], Awaitable[None]]
"""Sends the body of a stream. A generator of its chunks would cost each of them more CPU."""


class EventStream(StreamingResponse):
    """A response of server-sent events, whose body `write` sends."""

    def __init__(self, write: Writer, headers: dict[str, str] | None = None) -> None:
        super().__init__((), media_type="text/event-stream", headers=_UNBUFFERED | (headers or {}))
        self._write = write

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await self._write(send)
        await send({"type": "http.response.body"})


def body_part(data: bytes) -> Message:
    """Return the ASGI message for a piece of a body that goes on."""
    return {"type": "http.response.body", "body": data, "more_body": True}


def data_line(payload: bytes) -> bytes:
    """Write a `data:` line. It escapes U+2028, U+2029 and U+0085, at which some clients end a line."""
    if not payload.isascii():
        for separator in "\u2028\u2029\x85":
            payload = payload.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: %b\n\n" % payload


def feed_writer(
    feed: Feed, protocol: Hashable, encode: Callable[[Event], bytes], after: int = 0, *, named: bool = False
) -> Writer:
    """Return a writer of a feed's events. Its chunks are small, so a stalled reader holds little memory.

    The readers of one `protocol` share a large event's bytes, so `encode` is called for only one of them.
    With `named`, each event has its id and its name before it. One that is encoded as nothing is left out.
    """

    async def write(send: Send) -> None:
        number, event = after, None
        while not isinstance(event, TurnFinished):
            chunk, data = b"", b""
            for number, event in await feed.read(number):  # noqa: B020
                shared = _shared(feed, protocol, event) if feed.being_sent else None
                data = shared.data if shared else encode(event)
                if named and data:
                    chunk += b"id: %d\nevent: %b\n" % (number, event.name.encode())
                if len(chunk) + len(data) <= MAX_CHUNK:
                    chunk += data
                else:
                    await _send_in_pieces(send, feed, chunk, shared or Encoded(protocol, event, data))
                    chunk = b""
            if chunk or not data:
                await send(body_part(chunk or KEEP_ALIVE))

    return write


async def _send_in_pieces(send: Send, feed: Feed, before: bytes, encoded: Encoded) -> None:
    """Send `before` and then an event. Until a large event is sent, other readers may use its bytes."""
    lent = Counter([encoded] if len(encoded.data) > _WORTH_SHARING else [])
    feed.being_sent += lent
    try:
        for start in range(0, len(encoded.data), MAX_CHUNK):
            await send(body_part(before + encoded.data[start : start + MAX_CHUNK]))
            before = b""
    finally:
        feed.being_sent -= lent


def _shared(feed: Feed, protocol: Hashable, event: Event) -> Encoded | None:
    return next((one for one in feed.being_sent if one.protocol == protocol and one.event == event), None)


def payload_of(event: Event) -> bytes:
    if isinstance(event, TextDelta):  # all the pieces, joined as they are, make the turn's text
        return dumps(event.replace(text=event.separator + event.text) if event.separator else event)
    match event:
        case ReasoningDelta() | StepStarted():
            return dumps(event)
        case ToolDelta() | ToolDropped():
            fields = asdict(event)
            return dumps({"name": fields.pop("tool")} | fields)
        case TurnStarted(turn) | TurnFinished(turn):
            return TurnOut.of(turn).model_dump_json().encode()
        case NoticeGiven(notice):
            return NoticeOut.model_validate(notice).model_dump_json().encode()
        case ToolCalled(call, message_id):
            return dumps(asdict(call) | {"message_id": message_id})
        case ToolAnswered(result, message_id, approval):
            told = {"id": result.id, "content": result.text, "is_error": result.is_error}
            decided = {"denied": event.denied, "approval": approval and asdict(approval)}
            return dumps(told | decided | {"message_id": message_id})


class TurnStream(EventStream):
    """Streams a turn's events after number `after`. `payload` gives an event's data, or b"" to hide it."""

    def __init__(self, feed: Feed, after: int = 0, payload: Callable[[Event], bytes] = payload_of) -> None:
        def encode(event: Event) -> bytes:
            data = payload(event)
            return data and data_line(data)

        super().__init__(feed_writer(feed, payload, encode, after, named=True))
        self.feed, self.after = feed, after
