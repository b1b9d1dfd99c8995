"""OpenAI's Chat Completions protocol."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Response

from app.errors import Conflict, Problem
from app.routers.http.deps import CallerDep, Id, IdempotencyKey, ServicesDep
from app.routers.http.problems import openai_error, problem_response
from app.routers.http.routing import ApiRequest, api_router
from app.routers.http.streams import EVENT_STREAM, KEEP_ALIVE, data_line, event_stream
from app.schemas.chat_completions.replies import Chunks, completion
from app.schemas.chat_completions.request import ChatCompletionIn, ChatCompletionOut, ModelOut, ModelsOut
from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE
from app.services.chat import no_such_model
from app.services.turns.feeds import Event, Feed
from app.values.base import dumps
from app.values.turns import Status, Turn

router = api_router("openai")

_COMPLETIONS = "/v1/chat/completions"
_DELTAS = {"text.delta": "content", "reasoning.delta": "reasoning_content"}
_OUTPUT = (*_DELTAS, "tool.delta", "turn.finished")

SessionName = Annotated[
    str | None,
    Header(
        max_length=MAX_NAME_LENGTH,
        pattern=f"^$|{PRINTABLE}",
        description="A session's id, or your own name for the chat.",
    ),
]


@router.post(_COMPLETIONS, response_model=ChatCompletionOut, responses=EVENT_STREAM)
async def create_chat_completion(
    body: ChatCompletionIn,
    http: ApiRequest,
    x_session_id: SessionName = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Send a whole conversation, and get the next reply. The reply's `X-Session-Id` names its session."""
    services = http.services
    request = body.request(x_session_id or None, idempotency_key)
    submitted = await services.chat.complete(http.caller, request)
    feed = submitted.feed
    headers = {"X-Session-Id": feed.turn.session_id}

    if not request.stream:
        await feed.result()
    elif await _has_output(feed):
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return event_stream(_chunks(feed, request.profile, with_usage=with_usage), headers)

    if problem := _problem(feed.turn):
        response = problem_response(problem, _COMPLETIONS)
        if not await services.chat.withdraw(submitted):
            response.headers.update(headers)
        return response
    return Response(dumps(completion(feed.turn, request.profile)), 200, headers, "application/json")


@router.get("/v1/models")
async def list_models(services: ServicesDep, caller: CallerDep) -> ModelsOut:
    """The profiles that the caller may use."""
    return ModelsOut(data=[ModelOut(id=name) for name in await services.chat.models(caller)])


@router.get("/v1/models/{model}")
async def get_model(model: Id, services: ServicesDep, caller: CallerDep) -> ModelOut:
    if model not in await services.chat.models(caller):
        raise no_such_model(model)
    return ModelOut(id=model)


async def _has_output(feed: Feed) -> bool:
    """Wait for the first output. A failure before it can still be an HTTP error, which clients retry."""
    async for batch in feed.events():
        if first := next((event for event in batch if event.name in _OUTPUT), None):
            return first.name != "turn.finished" or _problem(first.data) is None
    return False


async def _chunks(feed: Feed, profile: str, *, with_usage: bool) -> AsyncIterator[bytes]:
    chunks = Chunks(feed.turn, profile)

    def payloads(event: Event) -> list[bytes]:
        if event.name in _DELTAS:
            return [chunks.delta(**{_DELTAS[event.name]: event.data})]
        if event.name == "turn.started":
            return [chunks.delta(role="assistant", content="")]
        if event.name != "turn.finished":
            return []
        if problem := _problem(event.data):
            return [dumps(openai_error(problem))]
        return [*chunks.ending(event.data, with_usage=with_usage), b"[DONE]"]

    async for batch in feed.events():
        yield b"".join([data_line(payload) for event in batch for payload in payloads(event)]) or KEEP_ALIVE


def _problem(turn: Turn) -> Problem | None:
    """Unlike a native turn, one that has committed something can be sent again: it forks."""
    if turn.status is Status.CANCELLED:
        return Conflict("turn_cancelled", "This turn was cancelled before it finished.")
    return turn.error.problem(turn.id) if turn.error else None
