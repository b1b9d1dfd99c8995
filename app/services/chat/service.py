"""Turns a client's whole conversation into one turn of the session that holds the rest of it."""

from contextlib import suppress

from app.errors import Conflict, NotFound, Problem
from app.services.chat import matching
from app.services.chat.digests import Chain, digest_of
from app.services.chat.matching import Place
from app.services.chat.request import ChatRequest
from app.services.chat.turn import as_history, plan
from app.services.conversations import Conversation
from app.services.core import Core
from app.services.profiles import admits
from app.services.sessions import NewSession
from app.services.turns.feeds import Feed
from app.store import holds, marks
from app.store.holds import Standing
from app.store.marks import Mark
from app.store.tx import Tx
from app.values.base import Value
from app.values.sessions import Caller, Setup
from app.values.turns import Turn

_TAKEN = ("session_busy", "session_moved")


class _Asked(Value):
    caller: Caller
    request: ChatRequest
    chain: Chain
    instructions: str
    """A digest of the request's system prompt."""
    named: str | None


def no_such_model(name: str) -> Problem:
    detail = f"`model` names a profile, and there is none called {name!r}. GET /v1/models lists them."
    return Problem(404, "model_not_found", detail, param="model")


class Chat:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._absorbed = core.metrics.counter(
            "drift_absorbed", "Chat requests whose changed system prompt was sent as a note."
        )

    async def models(self, caller: Caller) -> list[str]:
        versions = await self._core.profiles.defaults()
        return [v.profile for v in versions if caller.tenant is None or admits(v, caller.tenant)]

    async def complete(self, caller: Caller, request: ChatRequest) -> Feed:
        """Go on with the session that stands where the history ends, or fork one, or import the history."""
        core = self._core
        if request.session_id is not None:
            session = await core.sessions.get(caller, request.session_id)
            matching.check_named(session, request)
            caller, request = caller.but(tenant=session.tenant), request.but(user=session.user)
        if request.idempotency and (
            feed := await core.turns.repeated(caller.own_tenant, request.idempotency)
        ):
            return feed

        chain = Chain((caller.own_tenant, request.user, request.profile, request.name), request.messages)
        sent, found = digest_of(request.instructions), matching.Found()
        if chain.ends or request.named:
            found = await core.database.read(lambda tx: matching.find(tx, caller, request, chain, sent))
        asked = _Asked(caller, request, chain, sent, found.named)

        for place in found.present:
            if feed := await self._unless_taken(asked, place):
                return feed
        for place in found.past:
            if (fork := await self._fork(caller, place)) and (feed := await self._unless_taken(asked, fork)):
                return feed
        return await self._submit(asked, await self._import(caller, request))

    async def _fork(self, caller: Caller, place: Place) -> Place | None:
        """None if the turn was rewound, or its session erased."""
        core, mark = self._core, place.mark
        assert mark is not None
        with suppress(Conflict, NotFound):
            child = await core.branches.fork(caller, mark.session_id, mark.turn_id)

            def record(tx: Tx) -> Standing:
                standing = holds.standing(tx, child.id)
                marks.put(tx, mark.but(session_id=child.id))  # so that a retry needs no second fork
                return standing

            return place.but(standing=await core.database.write(record))
        return None

    async def _import(self, caller: Caller, request: ChatRequest) -> Place:
        core, past = self._core, request.past
        history = as_history(request.messages[: past or 1])[:past]
        setup = Setup(request.instructions, choices=request.choices, tools=request.tools)
        try:
            draft = await core.sessions.draft(
                caller, NewSession(request.profile, request.user, setup, history=history)
            )
        except NotFound:
            raise no_such_model(request.profile) from None

        def insert(tx: Tx) -> Standing:
            draft.insert(tx)
            return holds.standing(tx, draft.session.id)

        return Place(await core.database.write(insert), past)

    async def _unless_taken(self, asked: _Asked, place: Place) -> Feed | None:
        """None if another request got to the session first."""
        try:
            return await self._submit(asked, place)
        except Conflict as conflict:
            if conflict.code not in _TAKEN:
                raise
            return None

    async def _submit(self, asked: _Asked, place: Place) -> Feed:
        core, request, session = self._core, asked.request, place.standing.session
        planned = plan(request, asked.instructions, place, await core.conversations.load(place.standing))

        def guard(conversation: Conversation) -> None:
            now, then = conversation.state, session.state
            if (now.last_turn, now.setup, conversation.session.status) != (
                then.last_turn,
                then.setup,
                session.status,
            ):
                raise Conflict("session_moved", "Another request changed this session. Send this one again.")

        def leave_mark(tx: Tx, conversation: Conversation, turn: Turn) -> None:
            # Part of a history must not lead another client to the rest, so no lookup yields that digest.
            digest = asked.chain.after(turn.text, turn.outcome.tool_calls) if place.whole else turn.id
            mark = Mark(digest, session.id, turn.id, planned.instructions, place.replayed)
            marks.put(tx, mark)
            if request.name and asked.named != session.id and (request.past or asked.named is None):
                marks.move(tx, mark.but(digest=asked.chain.root))

        turn = planned.turn.but(finishing=leave_mark)
        if place.whole or request.past:  # a message sent without its history follows whatever came before it
            turn = turn.but(guard=guard, on_busy="reject")
        feed = await core.turns.submit(asked.caller, session.id, turn)
        if planned.absorbs:
            self._absorbed.inc()
        return feed
