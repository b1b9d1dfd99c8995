"""Turns a client's whole conversation into one turn of the session that holds the rest of it."""

from collections.abc import Awaitable
from contextlib import suppress

from app.errors import Conflict, NotFound, Problem, StoreUnavailable
from app.providers import wire_for
from app.services.chat import matching, new_sessions
from app.services.chat.digests import Chain, digest_of
from app.services.chat.matching import Match
from app.services.chat.request import ChatRequest
from app.services.chat.turn import as_history, plan, told
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.profiles.service import admits
from app.services.sessions.service import NewSession
from app.services.turns.feeds import Feed
from app.store import history_index, session_queue
from app.store.history_index import HistoryIndexEntry
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.sessions import Caller, Session, Setup
from app.values.turns import Status, Turn

_TAKEN = ("session_busy", "session_moved")
_JSON_ONLY = "Reply with one valid JSON object and nothing else: no other text, and no code fence."


class Submitted(Value):
    feed: Feed
    made: Session | None = None
    """The session, if it was made for this request and a retry would not find it."""


class _Asked(Value):
    caller: Caller
    request: ChatRequest
    chain: Chain
    instructions: str
    """A digest of the request's system prompt."""
    named: str | None
    side: bool


def no_such_model(name: str) -> Problem:
    detail = f"`model` names a profile, and there is none called {name!r}. GET /v1/models lists them."
    return Problem(404, "model_not_found", detail, param="model")


class ChatCompletions:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._absorbed = core.metrics.counter(
            "drift_absorbed", "Chat requests whose changed system prompt was sent as a note."
        )

    async def models(self, caller: Caller) -> list[str]:
        versions = await self._core.profiles.defaults()
        return [v.profile for v in versions if caller.tenant is None or admits(v, caller.tenant)]

    async def complete(self, caller: Caller, request: ChatRequest) -> Submitted:
        """Go on with the session that stands where the history ends, or fork one, or import the history."""
        core = self._core
        if request.session_id is not None:
            session = await core.sessions.get(caller, request.session_id)
            matching.check_named(session, request)
            caller, request = caller.replace(tenant=session.tenant), request.replace(user=session.user)
        if request.idempotency and (
            feed := await core.turns.repeated(caller.own_tenant, request.idempotency)
        ):
            return Submitted(feed)
        if (request.choices.response_format or {}).get("type") == "json_object":
            request = await self._with_json_mode(caller, request)

        request, chain = await self._chained(caller, request)
        sent, found = digest_of(request.instructions), matching.Found()
        if chain.ends or request.named:
            found = await core.database.read(lambda tx: matching.find(tx, caller, request, chain, sent))
        asked = _Asked(caller, request, chain, sent, found.named, found.side)

        for match in found.present:
            if feed := await self._unless_taken(self._submit(asked, match)):
                return Submitted(feed)
        for match in found.past:
            fork = await self._fork(asked, match)
            if fork and (feed := await self._unless_taken(self._submit_to_new(asked, fork))):
                return Submitted(feed, fork.snapshot.session if asked.side else None)
        match = await self._import(caller, request)
        return Submitted(await self._submit_to_new(asked, match), match.snapshot.session)

    async def withdraw(self, submitted: Submitted) -> bool:
        """Erase a new session whose turn failed, or each retry would leave one. True if it is gone."""
        made, failed = submitted.made, submitted.feed.turn.status is Status.FAILED
        return made is not None and failed and await self._erase(made)

    async def _erase(self, made: Session) -> bool:
        core = self._core
        with suppress(StoreUnavailable, NotFound):
            if await core.database.write(lambda tx: new_sessions.erase_if_unused(tx, made)):
                await core.sessions.ended(made)
                return True
        return False

    async def _chained(self, caller: Caller, request: ChatRequest) -> tuple[ChatRequest, Chain]:
        """An empty reply stays only if a model gave it. Clients also leave one where a request failed."""
        scope = (caller.own_tenant, request.user, request.profile, request.name)
        chain = Chain(scope, request.messages)
        if not (empty := chain.empty):
            return request, chain
        known = await self._core.database.read(lambda tx: history_index.known(tx, list(empty)))
        given = {empty[digest] for digest in known}
        kept = tuple(m for count, m in enumerate(request.messages, 1) if m.blocks or count in given)
        return request.replace(messages=kept), Chain(scope, kept)

    async def _with_json_mode(self, caller: Caller, request: ChatRequest) -> ChatRequest:
        """Anthropic's format has no JSON mode without a schema, so its models are asked in words."""
        try:
            version = await self._core.profiles.default(request.profile, caller.own_tenant)
        except NotFound:
            raise no_such_model(request.profile) from None
        if wire_for(self._core.targets.provider(version.config).kind).json_mode:
            return request
        return request.replace(choices=request.choices.replace(response_format=None), notes=(_JSON_ONLY,))

    async def _fork(self, asked: _Asked, match: Match) -> Match | None:
        """None if the turn was rewound, or its session erased."""
        core, indexed = self._core, match.indexed
        assert indexed is not None
        with suppress(Conflict, NotFound):
            child = await core.branches.fork(asked.caller, indexed.session_id, indexed.turn_id)
            snapshot = await core.database.write(
                lambda tx: new_sessions.take_over(tx, child.id, indexed, side=asked.side)
            )
            return match.replace(snapshot=snapshot)
        return None

    async def _import(self, caller: Caller, request: ChatRequest) -> Match:
        core, past = self._core, request.past
        history = as_history(request.messages[: past or 1])[:past]
        setup = Setup(request.instructions, choices=request.choices, tools=request.tools)
        try:
            draft = await core.sessions.draft(
                caller, NewSession(request.profile, request.user, setup, history=history)
            )
        except NotFound:
            raise no_such_model(request.profile) from None

        def insert(tx: Tx) -> SessionSnapshot:
            draft.insert(tx)
            return session_queue.snapshot(tx, draft.session.id)

        return Match(await core.database.write(insert), past)

    async def _unless_taken(self, submitting: Awaitable[Feed]) -> Feed | None:
        """None if another request got to the session first, or erased it."""
        try:
            return await submitting
        except NotFound:
            return None
        except Conflict as conflict:
            if conflict.code not in _TAKEN:
                raise
            return None

    async def _submit_to_new(self, asked: _Asked, match: Match) -> Feed:
        """The session goes again if the turn is refused, or turns out to repeat one of another session."""
        session = match.snapshot.session
        try:
            feed = await self._submit(asked, match)
        except Problem:
            await self._erase(session)
            raise
        if feed.turn.session_id != session.id:
            await self._erase(session)
        return feed

    async def _submit(self, asked: _Asked, match: Match) -> Feed:
        core, request, session = self._core, asked.request, match.snapshot.session
        planned = plan(request, asked.instructions, match, await core.conversations.load(match.snapshot))
        wording, extras = told(request, asked.instructions, match, planned)
        renames = request.name and asked.named != session.id and (request.past or asked.named is None)

        def guard(conversation: Conversation) -> None:
            now, then = conversation.state, session.state
            if (now.last_turn, now.setup, conversation.session.status) != (
                then.last_turn,
                then.setup,
                session.status,
            ):
                raise Conflict("session_moved", "Another request changed this session. Send this one again.")

        def index_history(tx: Tx, conversation: Conversation, turn: Turn) -> None:
            # Part of a history must not lead another client to the rest, so no lookup yields that digest.
            digest = asked.chain.after(turn.text, turn.outcome.tool_calls) if match.whole else turn.id
            indexed = HistoryIndexEntry(
                digest, session.id, turn.id, planned.instructions, match.replayed, wording, extras
            )
            history_index.put(tx, indexed)
            if renames and not asked.side:
                history_index.move(tx, indexed.replace(digest=asked.chain.root))

        turn = planned.turn.replace(finishing=index_history)
        if match.whole or request.past:  # a message sent without its history follows whatever came before it
            turn = turn.replace(guard=guard, on_busy="reject")
        feed = await core.turns.submit(asked.caller, session.id, turn)
        if planned.absorbs:
            self._absorbed.inc()
        return feed
