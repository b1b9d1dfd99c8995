"""Server-sent events."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi.responses import StreamingResponse

from app.schemas.turns import NoticeOut, TurnOut
from app.services.turns.feeds import Feed
from app.values.base import dumps
from app.values.events import (
    Event,
    NoticeGiven,
    ReasoningDelta,
    TextDelta,
    ToolAnswered,
    ToolCalled,
    ToolDelta,
    TurnFinished,
    TurnStarted,
)

KEEP_ALIVE = b": keep-alive\n\n"
_EVENT = {
    "type": "object",
    "description": "One event. Its data is JSON text.",
    "required": ["data"],
    "properties": {name: {"type": "string"} for name in ("id", "event", "data")},
}
EVENT_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {"schema": _EVENT}}}}


def event_stream(chunks: AsyncIterator[bytes], headers: dict[str, str] | None = None) -> StreamingResponse:
    unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks, media_type="text/event-stream", headers=unbuffered | (headers or {}))


def data_line(payload: bytes) -> bytes:
    """JSON allows U+2028, U+2029 and U+0085 unescaped, and some clients end a line at them."""
    if not payload.isascii():
        for separator in "\u2028\u2029\x85":
            payload = payload.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: %b\n\n" % payload


async def turn_events(feed: Feed, after: int = 0) -> AsyncIterator[bytes]:
    async for batch in feed.events(after):
        frames = [b"id: %d\nevent: %b\n%b" % (n, e.name.encode(), data_line(_payload(e))) for n, e in batch]
        yield b"".join(frames) or KEEP_ALIVE


def _payload(event: Event) -> bytes:
    match event:
        case TextDelta() | ReasoningDelta() | ToolDelta():
            return dumps(event)
        case TurnStarted(turn) | TurnFinished(turn):
            return TurnOut.of(turn).model_dump_json().encode()
        case NoticeGiven(notice):
            return NoticeOut.of(notice).model_dump_json().encode()
        case ToolCalled(call):
            return dumps(call)
        case ToolAnswered(result):
            return dumps({"id": result.id, "content": result.text, "is_error": result.is_error})
