"""The list of sessions, one session's timeline and erasure, and the chat box."""

import secrets
from collections.abc import Mapping
from typing import Annotated

from fastapi import Path, Query, Request, Response

from app.errors import NotFound, Problem
from app.routers.console import charts
from app.routers.console.forms import Typed, checked
from app.routers.console.pages import page_router, redirect, render
from app.routers.http.deps import CallerDep, Cursor, Filter, Id, ServicesDep
from app.routers.http.downloads import download
from app.schemas.common import MAX_NAME_LENGTH
from app.schemas.console import ChatForm, DraftForm
from app.services.console.conversations import conversation
from app.services.console.playground import is_playground, next_turn, turn_request
from app.services.console.timelines import FORKS_SHOWN, timeline
from app.services.container import Services
from app.values.pages import split
from app.values.sessions import DEFAULT
from app.values.turns import Turn

router = page_router()

_PAGE = 50
_Place = Annotated[int, Path(ge=0, lt=2**31)]
_Search = Annotated[str, Query(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")]
_Position = Annotated[int | None, Query(ge=0, lt=2**63)]


@router.get("/console/sessions")
async def sessions(
    request: Request,
    services: ServicesDep,
    caller: CallerDep,
    find: _Search = "",
    user: _Search = "",
    profile: Filter = None,
    version: Filter = None,
    parent_id: Filter = None,
    before: Cursor = None,
) -> Response:
    filters = {"tenant": caller.tenant, "profile": profile, "version": version, "parent_id": parent_id}
    found = await services.insights.sessions(find, before, _PAGE + 1, user_id=user or None, **filters)
    shown, more = split(found, _PAGE)
    return render(request, "sessions.html", sessions=shown, more=more, find=find, user=user, filters=filters)


@router.get("/console/sessions/{session_id}")
async def session(
    request: Request,
    services: ServicesDep,
    session_id: Id,
    until: _Position = None,
    messages: _Position = None,
    rewound: bool = False,
) -> Response:
    """Show a session, up to the call with the id `until` and the message with the number `messages`."""
    try:
        return await _session_page(
            request, services, session_id, until=until, messages=messages, rewound=rewound
        )
    except NotFound:
        found = await services.insights.sessions(session_id[:MAX_NAME_LENGTH], None, 2)
        if len(found) != 1:
            raise
        return redirect(request, f"/console/sessions/{found[0].id}")


@router.get("/console/sessions/{session_id}/messages/{number}/attachments/{index}")
async def attachment(
    services: ServicesDep, caller: CallerDep, session_id: Id, number: _Place, index: _Place
) -> Response:
    return download(await services.sessions.attachment(caller, session_id, number, index))


@router.get("/console/sessions/{session_id}/erase")
async def ask_to_erase(
    request: Request, services: ServicesDep, caller: CallerDep, session_id: Id
) -> Response:
    found = await services.sessions.get(caller, session_id)
    return render(request, "erase.html", session=found, erased=False)


@router.post("/console/sessions/{session_id}/erase")
async def erase(request: Request, services: ServicesDep, caller: CallerDep, session_id: Id) -> Response:
    found = await services.sessions.get(caller, session_id)
    await services.sessions.delete(caller, session_id)
    return render(request, "erase.html", session=found, erased=True)


@router.post("/console/sessions/{session_id}")
async def say(
    request: Request, services: ServicesDep, caller: CallerDep, session_id: Id, typed: Typed
) -> Response:
    found = await services.sessions.get(caller, session_id)
    try:
        form = checked(ChatForm, typed)
        asked = turn_request(form.message, form.instructions, form.nonce)
        turn = await services.playground.say(caller, found, asked)
    except Problem as problem:
        return await _session_page(request, services, session_id, typed=typed, problem=problem)
    return await _after(request, services, turn, typed)


@router.get("/console/chat")
async def chat(request: Request, services: ServicesDep) -> Response:
    return await _chat_page(request, services, {})


@router.post("/console/chat")
async def begin(request: Request, services: ServicesDep, caller: CallerDep, typed: Typed) -> Response:
    try:
        form = checked(ChatForm, typed)
        asked = turn_request(form.message, form.instructions, form.nonce)
        turn = await services.playground.begin(caller, form.profile, form.nonce, asked)
    except Problem as problem:
        return await _chat_page(request, services, typed, problem)
    return await _after(request, services, turn, typed)


@router.post("/console/chat/warm")
async def warm_new(services: ServicesDep, caller: CallerDep, typed: Typed) -> Response:
    form = checked(DraftForm, typed)
    coming = next_turn(form.message, form.instructions)
    await services.playground.warm_new(caller, form.profile, form.nonce, coming)
    return Response(status_code=204)


@router.post("/console/sessions/{session_id}/warm")
async def warm(services: ServicesDep, caller: CallerDep, session_id: Id, typed: Typed) -> Response:
    found, form = await services.sessions.get(caller, session_id), checked(DraftForm, typed)
    coming = next_turn(form.message, form.instructions)
    await services.playground.warm(caller, found, coming)
    return Response(status_code=204)


async def _after(request: Request, services: Services, turn: Turn, typed: Mapping[str, str]) -> Response:
    if turn.problem is None:
        return redirect(request, f"/console/sessions/{turn.session_id}")
    return await _session_page(request, services, turn.session_id, typed=typed, problem=turn.problem)


async def _chat_page(
    request: Request, services: Services, typed: Mapping[str, str], problem: Problem | None = None
) -> Response:
    profiles, recent = await services.playground.profiles(), await services.playground.recent()
    return render(request, "chat.html", problem=problem, profiles=profiles, recent=recent, form=_box(typed))


async def _session_page(
    request: Request,
    services: Services,
    session_id: str,
    *,
    until: int | None = None,
    messages: int | None = None,
    rewound: bool = False,
    typed: Mapping[str, str] | None = None,
    problem: Problem | None = None,
) -> Response:
    found = await timeline(services, session_id, until)
    form, shown = None, found.session
    if is_playground(shown) and shown.status == "open":
        form = _box(typed or {"instructions": await services.playground.instructions(shown)})
    return render(
        request,
        "session.html",
        problem=problem,
        timeline=found,
        chart=charts.tokens(found),
        form=form,
        conversation=await conversation(services, shown, messages, rewound),
        with_rewound=rewound,
        forks_shown=FORKS_SHOWN,
    )


def _box(typed: Mapping[str, str]) -> dict[str, str]:
    return {"message": "", "instructions": "", "profile": DEFAULT, **typed, "nonce": secrets.token_hex(12)}
