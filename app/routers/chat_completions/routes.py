"""The routes of OpenAI's Chat Completions protocol."""

from contextlib import suppress
from typing import Annotated

from fastapi import Header, Request, Response
from fastapi.exceptions import RequestValidationError

from app.errors import Problem
from app.routers.http.deps import CallerDep, Id, IdempotencyKey, ServicesDep
from app.routers.http.parsing import check_count
from app.routers.http.problems import openai_error, problem_response
from app.routers.http.routing import ApiRequest, ApiRoute, Handler, api_router
from app.routers.http.streams import EVENT_STREAM, EventStream, Writer, data_line, feed_writer
from app.schemas.chat_completions.replies import ChatCompletionOut, Chunks, ModelOut, ModelsOut, completion
from app.schemas.chat_completions.request import ChatCompletionIn
from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE
from app.services.chat import no_such_model, problem_of
from app.services.turns.feeds import Feed, LiveFeed
from app.values.base import dumps
from app.values.events import Event, ReasoningDelta, TextDelta, ToolDelta, TurnFinished, TurnStarted
from app.values.turns import Turn


class _ChatRoute(ApiRoute):
    checks_query = False  # OpenAI's clients may add their own, such as Azure's api-version
    knows_browsers = False  # on a service without keys, they may send anything as their key

    async def with_body(self, handle: Handler, request: Request, raw: bytes) -> Response:
        """Parse only the body's new part. If that is refused, parse it all, so the error's index is right."""
        state = request.state
        state.abridged = request.app.state.beginnings.abridge(state.caller.own_tenant, raw)
        if state.abridged is not None:
            most = request.app.state.services.settings.max_messages
            check_count("messages", "messages", max(state.abridged.ends, default=0), most)
            with suppress(Problem, RequestValidationError):  # the route itself returns the turn's problems
                return await super().with_body(handle, request, state.abridged.rest)
        state.abridged = None
        return await super().with_body(handle, request, raw)


router = api_router("openai", _ChatRoute)

_COMPLETIONS = "/v1/chat/completions"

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
    request, beginning = body.request(x_session_id or None, idempotency_key, abridged := http.state.abridged)
    try:
        answer = await http.services.chat.complete(http.caller, request)
    except Problem as problem:
        return problem_response(problem, _COMPLETIONS)
    told = {"X-Session-Id": answer.session_id, "X-Warmprefix-Dropped": ", ".join(answer.dropped)}
    headers = {name: value for name, value in told.items() if value}
    if answer.problem:
        response = problem_response(answer.problem, _COMPLETIONS)
        response.headers.update(headers)
        return response
    if abridged and answer.session_id:
        http.app.state.beginnings.keep(answer.session_id, abridged, beginning)
    if request.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(answer.feed, request.profile, with_usage=with_usage), headers)
    return Response(dumps(completion(answer.feed.turn, request.profile)), 200, headers, "application/json")


@router.get("/v1/models")
async def list_models(services: ServicesDep, caller: CallerDep) -> ModelsOut:
    """List the profiles that the caller may use."""
    return ModelsOut(data=[ModelOut(id=name) for name in await services.chat.models(caller)])


@router.get("/v1/models/{model}")
async def get_model(model: Id, services: ServicesDep, caller: CallerDep) -> ModelOut:
    if model not in await services.chat.models(caller):
        raise no_such_model(model)
    return ModelOut(id=model)


def _chunks(feed: Feed, profile: str, *, with_usage: bool) -> Writer:
    chunks = Chunks(feed.turn, profile)
    is_live = isinstance(feed, LiveFeed)  # a stored turn's text is sent in one chunk, at its end

    def encode(event: Event) -> bytes:
        match event:
            case TextDelta() if is_live:  # first, as nearly every event is one
                return data_line(chunks.delta(content=event.separator + event.text))
            case ReasoningDelta():
                return data_line(chunks.delta(reasoning_content=event.text))
            case ToolDelta():
                return data_line(chunks.of_call(event))
            case TurnStarted():
                return data_line(chunks.delta(role="assistant", content=""))
            case TurnFinished(turn):
                return b"".join(map(data_line, ending(turn)))
        return b""

    def ending(turn: Turn) -> list[bytes]:
        whole = [chunks.delta(content=turn.text)] if turn.text and not is_live else []
        if problem := problem_of(turn):
            return [*whole, dumps(openai_error(problem))]
        return [*whole, *chunks.ending(turn, with_usage=with_usage), b"[DONE]"]

    return feed_writer(feed, ("chat", with_usage), encode)
