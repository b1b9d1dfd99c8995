"""Sending to a chat, warming it, resuming its stream, reading its history and stopping it."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated

from fastapi import Path, Query, Request, Response
from starlette.types import Send

from app.routers.http.bodies import hold_bytes
from app.routers.http.deps import Id
from app.routers.http.parsing import check_count
from app.routers.http.routing import FOR_USERS, ApiRequest, ApiRoute, Handler, api_router
from app.routers.http.streams import EVENT_STREAM, EventStream, body_part, data_line, feed_writer
from app.schemas.ai_sdk.chunks import DECISION, Chunk, Chunks, metadata
from app.schemas.ai_sdk.history import UIMessageOut, history
from app.schemas.ai_sdk.request import CHAT_ID, UIChatIn, UIDraftIn, tail_of
from app.schemas.browser import BrowserWarming
from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE
from app.schemas.warming import WarmOut
from app.services.page_chats.service import Stream
from app.services.runtime.heavy import off_loop
from app.values.base import dumps
from app.values.messages import text_tokens
from app.values.page_chats import ChatName, Ending
from app.values.turns import Status


class _TailRoute(ApiRoute):
    async def with_body(self, handle: Handler, request: Request, raw: bytes) -> Response:
        """Parse only the end of the messages, so that the limits on a body apply to what is new."""
        raw = await off_loop(len(raw), tail_of, raw, request.app.state.services.settings)
        request.state.size = len(raw)
        await hold_bytes(request, len(raw))  # the rest is freed, and need not count until the reply ends
        return await super().with_body(handle, request, raw)


router = api_router("ai-sdk", _TailRoute)

ChatId = Annotated[str, Path(max_length=MAX_NAME_LENGTH, pattern=CHAT_ID)]
User = Annotated[
    str | None,
    Query(
        max_length=MAX_NAME_LENGTH,
        pattern=PRINTABLE,
        description="Whose chat it is, for an API key. A token names its own user.",
    ),
]
_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}


@router.post("/ai-sdk/{profile}", response_class=Response, responses=EVENT_STREAM, openapi_extra=FOR_USERS)
async def send_to_chat(profile: Id, body: UIChatIn, http: ApiRequest, user: User = None) -> Response:
    """Send, edit or regenerate a message, or answer tool calls. The reply is a UI message stream."""
    name, sent = _name(http, profile, user, body.id), await off_loop(http.state.size, body.sent)
    check_count("message.parts", "parts", len(sent.parts), http.services.settings.max_parts)
    stream = await http.services.page_chats.send(http.caller, name, sent, body.file_fields())
    return EventStream(partial(_write, [stream], continues=sent.asks == "continue"), _HEADERS)


@router.get(
    "/ai-sdk/{profile}/{chat_id}/stream",
    response_class=Response,
    responses=EVENT_STREAM | {204: {"description": "No turn is under way."}},
    openapi_extra=FOR_USERS,
)
async def resume_chat(profile: Id, chat_id: ChatId, http: ApiRequest, user: User = None) -> Response:
    """Stream the answer that is under way, from its start."""
    streams = await http.services.page_chats.resume(http.caller, _name(http, profile, user, chat_id))
    return EventStream(partial(_write, streams), _HEADERS) if streams else Response(status_code=204)


@router.get(
    "/ai-sdk/{profile}/{chat_id}/messages", response_model=list[UIMessageOut], openapi_extra=FOR_USERS
)
async def list_chat_messages(profile: Id, chat_id: ChatId, http: ApiRequest, user: User = None) -> Response:
    """Get the whole chat as `UIMessage`s. A chat that has not begun has none."""
    body = b"[]"
    if found := await http.services.page_chats.history(_name(http, profile, user, chat_id)):
        body = await asyncio.to_thread(history, *found)
    return Response(body, media_type="application/json", headers={"Cache-Control": "no-store"})


@router.post("/ai-sdk/{profile}/{chat_id}/stop", status_code=204, openapi_extra=FOR_USERS)
async def stop_chat(profile: Id, chat_id: ChatId, http: ApiRequest, user: User = None) -> None:
    """Cancel the turns that are under way, if there are any. Their streams end with the text so far."""
    await http.services.page_chats.stop(http.caller, _name(http, profile, user, chat_id))


async def warm_chat(
    profile: Id, chat_id: ChatId, http: ApiRequest, body: UIDraftIn | None = None, user: User = None
) -> BrowserWarming:
    """Have the next message's prompt read now, even before the first. Ask on focus and while typing."""
    name, size = _name(http, profile, user, chat_id), text_tokens((body and body.input) or "")
    warmed = await http.services.page_chats.warm(http.caller, name, size)
    return BrowserWarming.model_validate(WarmOut.of(warmed), from_attributes=True)


router.add_api_route(
    "/ai-sdk/{profile}/{chat_id}/warm",
    warm_chat,
    methods=["POST"],
    openapi_extra=FOR_USERS,
    route_class_override=ApiRoute,  # its body has no messages to cut
)


def _name(http: ApiRequest, profile: str, user: str | None, chat_id: str) -> ChatName:
    if (browser := http.caller.browser) is not None:
        browser.require_own(user=user)
        user = browser.user
    return ChatName(http.caller.own_tenant, profile, user, chat_id)


async def _write(streams: Sequence[Stream], send: Send, *, continues: bool = False) -> None:
    """Write the streams one after another. If the page `continues` an answer, that is not replayed."""
    for stream in streams:
        answer, feed = stream.answer, stream.feed
        turn_id = feed.turn.id if feed else answer.turn_id if answer else None
        chunks = Chunks(stream.session_id, answer.id if answer else turn_id or "", turn_id)
        if answer:
            for chunk in chunks.continued(answer) if continues else chunks.stored(answer):
                await send(body_part(_lines([chunk])))
        if feed is None:
            about = metadata(stream.session_id, turn_id, Ending(Status.REQUIRES_ACTION))
            finish = {"type": "finish", "finishReason": "tool-calls", "messageMetadata": about}
            await send(body_part(_lines([finish])))
            continue
        await feed_writer(feed, chunks, lambda event: _lines(chunks.of(event)))(send)  # noqa: B023
    await send(body_part(data_line(b"[DONE]")))


def _lines(chunks: Iterable[Chunk]) -> bytes:
    return b"".join([data_line(dumps(chunk)) for chunk in chunks if chunk["type"] != DECISION])
