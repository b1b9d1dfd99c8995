"""Takes one request to a session, which it continues, forks or makes, and records where its history ends."""

from contextlib import suppress

from app.errors import Conflict, NotFound, Problem, StoreUnavailable
from app.providers import Traits, wire_for
from app.services.chat import edits, fields, new_sessions
from app.services.chat.digests import Chain
from app.services.chat.edits import Base
from app.services.chat.history import as_opening, aside_before
from app.services.chat.matching import Lookup, Match
from app.services.chat.request import ChatRequest
from app.services.chat.turn import Plan, plan
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.sessions.service import NewSession
from app.services.turns.feeds import Feed
from app.services.turns.request import Rewrite
from app.store import history_index, session_queue
from app.store.history_index import Hint, HistoryIndexEntry, Owner
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.messages import Message, Role, Text
from app.values.sessions import Caller, Session, Setup
from app.values.turns import Turn

_TAKEN = ("session_busy", "session_moved", "turn_not_in_history")


def no_such_model(name: str) -> Problem:
    detail = f"`model` names a profile, and there is none called {name!r}. GET /v1/models lists them."
    return Problem(404, "model_not_found", detail, param="model")


class Submission:
    def __init__(self, core: Core, caller: Caller, request: ChatRequest, chain: Chain, lineage: str) -> None:
        self._core, self._caller, self._request, self._chain = core, caller, request, chain
        self._lookup = Lookup(
            Owner(caller.own_tenant, request.user, request.profile), request, chain, lineage
        )
        self._made: Session | None = None
        """A session made for this request that a retry would not find."""
        self._imported = False
        self.absorbs = False
        self.dropped: set[str] = set()
        self.optional: set[str] = set()
        """The fields that were carried although the profile does not list them."""

    async def start(self) -> Feed:
        """Go on with the session that stands where the history ends, or fork one, or import the history."""
        request, database = self._request, self._core.database
        for match in await database.read(self._lookup.find) if request.past or request.named else ():
            try:
                if feed := await self._try(match):
                    return feed
            except (Conflict, NotFound) as problem:  # another request got there first, or erased the session
                if problem.code not in _TAKEN and not isinstance(problem, NotFound):
                    raise
        return await self._submit_to_new(await self._import(), found_again=False)

    async def withdraw(self) -> bool:
        """Erase the new session of a turn that failed, or each retry would leave one. True if it is gone."""
        return self._made is not None and await self._erase(self._made)

    async def _try(self, match: Match) -> Feed | None:
        core, side = self._core, self._lookup.side
        unshared = match.base is not None and await core.database.read(
            lambda tx: new_sessions.has_learned_since(tx, match)
        )
        if match.fork_at is None:
            # A wrong guess must neither show that memory to a stranger nor take it from its owner.
            return None if unshared and self._request.is_anonymous else await self._submit(match)
        child = await core.branches.fork(self._caller, match.snapshot.session.id, match.fork_at)
        fork = await core.database.write(lambda tx: new_sessions.take_over(tx, child.id, match, side=side))
        return await self._submit_to_new(
            match.replace(snapshot=fork), found_again=not side and match.base is None, rebuild=unshared
        )

    async def _import(self) -> Match:
        core, request = self._core, self._request
        history = request.messages[: request.past]
        setup = Setup(request.instructions, tools=request.tools)
        new = NewSession(
            request.profile, request.user, setup, history=(*map(as_opening, history[:1]), *history[1:])
        )
        if history:
            new = new.replace(affinity=await core.database.read(self._lookup.affinity))
        try:
            draft = await core.sessions.draft(self._caller, new)
        except NotFound:
            raise no_such_model(request.profile) from None

        def insert(tx: Tx) -> SessionSnapshot:
            draft.insert(tx)
            return session_queue.snapshot(tx, draft.session.id)

        self._imported = True
        return Match(await core.database.write(insert))

    async def _submit_to_new(self, match: Match, *, found_again: bool, rebuild: bool = False) -> Feed:
        """The session goes again if the turn is refused, or turns out to repeat one of another session."""
        session = match.snapshot.session
        try:
            feed = await self._submit(match, rebuild=rebuild)
        except Problem:
            await self._erase(session)
            raise
        if feed.turn.session_id != session.id:
            await self._erase(session)
        elif not found_again:
            self._made = session
        return feed

    async def _erase(self, made: Session) -> bool:
        with suppress(StoreUnavailable, NotFound):
            if await self._core.database.write(lambda tx: new_sessions.erase_if_unused(tx, made)):
                await self._core.sessions.ended(made)
                return True
        return False

    async def _submit(self, match: Match, *, rebuild: bool = False) -> Feed:
        core, session = self._core, match.snapshot.session
        stored = await core.conversations.load(match.snapshot)
        config = stored.current_version.config
        kind = session.state.kind or core.targets.provider(config).kind
        wire = stored.wire if stored.prefix else wire_for(kind)
        request = fields.with_fields(self._request, wire, config)

        edited, base = None, match.base
        if base is None and not self._imported and aside_before(request.messages, request.past):
            base = Base(request.past, session.state.last_turn, session.state, stored.log)
        if base is not None:
            # A first prompt fits the log to its model.
            traits = (await core.targets.of(stored)).traits if stored.prefix else Traits(system_messages=True)
            past = request.messages[: request.past]
            edited = edits.rewrite(stored.with_state(kind=kind), wire, traits, past, base)
        planned = plan(request, match, edited.conversation if edited else stored, wire)

        def guard(conversation: Conversation) -> None:
            now, then = conversation.session, session
            moved = (now.state.last_turn, now.state.setup, now.status) != (
                then.state.last_turn,
                then.state.setup,
                then.status,
            )
            if moved or (edited and now.revision != then.revision):
                raise Conflict("session_moved", "Another request changed this session. Send this one again.")

        async def rewrite(now: Conversation) -> Rewrite:
            assert edited is not None
            changed = now.replace(
                log=edited.conversation.log, session=now.session.replace(state=edited.conversation.state)
            )
            return edited.replace(conversation=changed)

        turn = planned.turn.replace(
            setup_change=planned.turn.setup_change.replace(rebuild=rebuild),
            rewrite=rewrite if edited else None,
            finishing=lambda tx, _, turn: self._index(tx, match, planned, turn),
        )
        if match.whole or request.past:  # a message sent without its history follows whatever came before it
            turn = turn.replace(guard=guard, on_busy="reject")
        feed = await core.turns.submit(self._caller, session.id, turn)
        self.absorbs, self.dropped = planned.absorbs, set(request.fields)
        self.optional = self._request.fields.keys() - self.dropped - set(config.client_fields)
        return feed

    def _index(self, tx: Tx, match: Match, planned: Plan, turn: Turn) -> None:
        request, chain, lookup, calls = self._request, self._chain, self._lookup, turn.outcome.tool_calls
        text = (Text(turn.text),) if turn.text.strip() else ()
        after = chain.extended((Message(Role.ASSISTANT, (*text, *calls)),))

        def put(ending: Chain, digest: str, mark: HistoryIndexEntry) -> None:
            digest, extras = (
                digest if match.whole else lookup.private(digest),
                ending.ends[ending.digest].extras,
            )
            history_index.put(
                tx, mark.replace(digest=digest, session_id=turn.session_id, wording="", extras=extras)
            )

        replayed = bool(request.past or match.fork_at or self._imported)
        mark = HistoryIndexEntry(chain.root, turn.session_id, turn.id, planned.instructions, replayed)
        put(after, after.digest if match.whole or request.past else turn.id, mark)
        respelled, *of_reply = after.hints()
        hints = [respelled] * bool(calls and match.whole) + of_reply * (len(after.ends) > len(after.empty))

        # So that a regeneration finds the history as the client has it now.
        before = match.mark if request.past else None
        if match.base is not None:
            hints.append(chain.digest)
        elif before and before.digest not in (chain.digest, lookup.private(chain.digest)):
            put(chain, chain.digest, before)
        history_index.put_hints(tx, Hint(turn.session_id, turn.id), list(map(lookup.private, hints)))

        named = lookup.named.session if lookup.named and lookup.named.session.status == "open" else None
        if (
            request.name
            and not lookup.side
            and (named is None or (request.past and named.id != turn.session_id))
        ):
            history_index.move(tx, mark)
