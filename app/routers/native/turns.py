"""Sending, reading, following and cancelling turns."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

from fastapi import Header, Query, Response

from app.routers.http.deps import (
    PAGE,
    CallerDep,
    Cursor,
    Filter,
    Id,
    IdempotencyKey,
    Limit,
    Order,
    ServicesDep,
)
from app.routers.http.routing import FOR_BROWSERS, ApiRequest, api_router
from app.routers.http.streams import EVENT_STREAM, TurnStream
from app.schemas.common import Page, page_of
from app.schemas.parts import file_fields
from app.schemas.turns import FeedbackIn, KeyedTurnIn, RegenerateIn, ScoredTurnOut, TurnIn, TurnOut
from app.services.turns.feeds import Feed
from app.services.turns.request import TurnRequest
from app.values.turns import FeedbackQuery

router = api_router("turns")


@router.post(
    "/sessions/{session_id}/turns", response_model=TurnOut, responses=EVENT_STREAM, openapi_extra=FOR_BROWSERS
)
async def create_turn(
    session_id: Id, body: TurnIn, http: ApiRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """Send input, tool results or approvals, and get the model's reply."""
    request = body.request(session_id, idempotency_key)
    submit = partial(http.services.turns.submit, http.caller, session_id)
    return await _answer(http, body, request, submit)


@router.post("/turns", response_model=TurnOut, responses=EVENT_STREAM)
async def create_turn_by_key(
    body: KeyedTurnIn, http: ApiRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """Send a turn to a conversation key's current session, which is made if there is none."""
    request = body.request("/turns", idempotency_key)
    return await _answer(http, body, request, partial(http.services.keys.submit, http.caller, body.new()))


@router.get("/sessions/{session_id}/turns", response_model=Page[TurnOut], openapi_extra=FOR_BROWSERS)
async def list_turns(
    session_id: Id, http: ApiRequest, limit: Limit = PAGE, cursor: Cursor = None, order: Order = "asc"
) -> object:
    turns = await http.services.turn_records.page(
        http.caller, session_id, cursor, limit + 1, newest_first=order == "desc"
    )
    return page_of(turns, limit, TurnOut.of, lambda turn: turn.id)


@router.get("/sessions/{session_id}/turns/{turn_id}", openapi_extra=FOR_BROWSERS)
async def get_turn(session_id: Id, turn_id: Id, services: ServicesDep, caller: CallerDep) -> TurnOut:
    return TurnOut.of(await services.turn_records.get(caller, session_id, turn_id))


@router.get(
    "/sessions/{session_id}/turns/{turn_id}/events",
    response_class=Response,
    responses=EVENT_STREAM,
    openapi_extra=FOR_BROWSERS,
)
async def follow_turn(
    session_id: Id, turn_id: Id, http: ApiRequest, last_event_id: Annotated[int, Header(ge=0, le=2**31)] = 0
) -> Response:
    """Stream the turn's events, starting after `Last-Event-ID`."""
    feed = await http.services.turns.follow(http.caller, session_id, turn_id, last_event_id)
    return TurnStream(feed, last_event_id)


@router.post("/sessions/{session_id}/turns/{turn_id}/cancel", openapi_extra=FOR_BROWSERS)
async def cancel_turn(session_id: Id, turn_id: Id, services: ServicesDep, caller: CallerDep) -> TurnOut:
    return TurnOut.of(await services.turns.cancel(caller, session_id, turn_id))


@router.post(
    "/sessions/{session_id}/turns/{turn_id}/regenerate",
    response_model=TurnOut,
    responses=EVENT_STREAM,
    openapi_extra=FOR_BROWSERS,
)
async def regenerate_turn(
    session_id: Id,
    turn_id: Id,
    http: ApiRequest,
    body: RegenerateIn | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Answer this turn's input anew, or an edited one. A tool that ran stays, and does not run again."""
    body = body or RegenerateIn()
    request = body.request(f"{session_id}/{turn_id}", idempotency_key)
    submit = partial(
        http.services.regeneration.submit, http.caller, session_id, turn_id, consent=body.consent()
    )
    return await _answer(http, body, request, submit)


@router.post("/sessions/{session_id}/turns/{turn_id}/feedback", openapi_extra=FOR_BROWSERS)
async def give_feedback(
    session_id: Id, turn_id: Id, body: FeedbackIn, services: ServicesDep, caller: CallerDep
) -> TurnOut:
    """Score a turn. This replaces any feedback that it had."""
    return TurnOut.of(await services.turn_records.give_feedback(caller, session_id, turn_id, body.value()))


@router.get("/feedback", response_model=Page[ScoredTurnOut])
async def list_feedback(
    services: ServicesDep,
    caller: CallerDep,
    profile: Filter = None,
    version: Filter = None,
    max_score: Annotated[float | None, Query(ge=-1, le=1, description="This score is included.")] = None,
    limit: Limit = PAGE,
    cursor: Cursor = None,
) -> object:
    """List the turns that have feedback, newest turn first. A tenant sees only its own."""
    query = FeedbackQuery(profile, version, max_score)
    found = await services.turn_records.scored(caller, query, cursor, limit + 1)
    return page_of(found, limit, ScoredTurnOut.model_validate, lambda turn: turn.cursor)


async def _answer(
    http: ApiRequest,
    body: TurnIn | RegenerateIn,
    request: TurnRequest,
    submit: Callable[[TurnRequest], Awaitable[Feed]],
) -> Response:
    fields = [*file_fields("input", body.input)]
    for index, result in enumerate(body.tool_results or () if isinstance(body, TurnIn) else ()):
        fields += file_fields(f"tool_results.{index}.parts", result.parts)
    session_id = http.path_params.get("session_id")
    feed = await http.services.attachments.admit(http.caller, session_id, request, fields, submit)
    if request.stream:
        return TurnStream(feed)
    turn = await feed.result()
    if problem := turn.problem:
        raise problem
    return Response(TurnOut.of(turn).model_dump_json(), media_type="application/json")
