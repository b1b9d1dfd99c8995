"""Takes one request to a session, which it continues, forks or makes, and records where its history ends."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

from app.errors import Conflict, NotFound, Problem, StoreUnavailable
from app.providers import Traits, wire_for
from app.services.chat import edits, effects, fields, indexing, new_sessions
from app.services.chat.digests import Chain
from app.services.chat.edits import Base
from app.services.chat.effects import Earlier
from app.services.chat.history import as_opening, aside_before
from app.services.chat.matching import Lookup, Match
from app.services.chat.request import ChatRequest
from app.services.chat.turn import plan
from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import transcript_of
from app.services.conversation.text_files import work_in_history
from app.services.core import Core
from app.services.runtime.heavy import off_loop
from app.services.sessions.branches import NotInHistory
from app.services.sessions.service import NewSession
from app.services.turns.cuts import Consent
from app.services.turns.feeds import Feed
from app.services.turns.request import Callbacks, Rewrite
from app.store import attempts, chats, session_queue
from app.store.attempts import Attempt
from app.store.history_index import Owner
from app.store.tx import Tx
from app.values.sessions import Caller, Session, Setup, TranscriptMessage
from app.values.turns import Turn, TurnInput

_TAKEN = ("session_busy", "session_moved", "turn_not_in_history")


def no_such_model(name: str) -> Problem:
    detail = f"`model` names a profile, and there is none called {name!r}. GET /v1/models lists them."
    return Problem(404, "model_not_found", detail, param="model")


def _leaves_nothing_out(request: ChatRequest, match: Match) -> bool:
    """Whether the request simply goes on with a session that has no other branch to look at."""
    if match.fork_at or match.base:
        return False
    return not request.past or (match.snapshot.session.parent_id is None and match.snapshot.fence == 0)


class Submission:
    def __init__(self, core: Core, caller: Caller, request: ChatRequest, chain: Chain, lineage: str) -> None:
        self._core, self._caller, self._request, self._chain = core, caller, request, chain
        self._owner = Owner(caller.own_tenant, request.user, request.profile)
        self._lookup = Lookup(self._owner, request, chain, lineage)
        self._notes: tuple[str, ...] = ()
        """On the effects of turns that the request leaves out."""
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
        matches = await database.read(self._lookup.find) if request.past or request.named else []
        best = next(iter(matches), None)
        if best and _leaves_nothing_out(request, best) and (feed := await self._try(matches.pop(0))):
            return feed

        while (earlier := await database.read(partial(self._earlier, best))).running:
            # Its client has hung up, and its tools may yet run.
            with suppress(NotFound):
                running = earlier.running
                await (await self._core.turns.follow(self._caller, running.session_id, running.id)).result()
        if earlier.repeated and (feed := await self._repeat(earlier.repeated, earlier, best)):
            return feed
        self._notes = earlier.notes()
        for match in matches:
            if feed := await self._try(match):
                return feed
        return await self._submit_to_new(await self._import(best), found_again=False)

    async def withdraw(self) -> bool:
        """Erase the new session of a turn that failed, or each retry would leave one. True if it is gone."""
        return self._made is not None and await self._erase(self._made)

    @cached_property
    def _digest(self) -> str:
        return effects.digest(self._request, self._chain)

    def _earlier(self, match: Match | None, tx: Tx) -> Earlier:
        request, named, now = self._request, self._lookup.named, self._core.clock()
        starts_anew = not request.past and named is not None and named.session.status != "open"
        if not starts_anew and (chat := self._lookup.chat(tx, match)):
            return effects.in_chat(tx, request, self._digest, chat, (match and match.last_shared) or "", now)
        return effects.in_no_chat(tx, request, self._digest, self._owner, now)

    async def _repeat(self, turn: Turn, earlier: Earlier, best: Match | None) -> Feed | None:
        """Make only the turn's final answer anew, in a fork that has what its tools did."""
        try:
            snapshot = await self._core.database.read(lambda tx: session_queue.snapshot(tx, turn.session_id))
        except NotFound:
            return None
        self._notes = earlier.notes(after=turn.id)
        return await self._try(Match(snapshot, turn.id, whole=best is None or best.whole, repeats=turn.id))

    async def _try(self, match: Match) -> Feed | None:
        """None if another request got there first, or erased the session."""
        try:
            return await self._go_on(match)
        except (Conflict, NotFound) as problem:
            if problem.code not in _TAKEN and not isinstance(problem, NotFound):
                raise
            return None

    async def _go_on(self, match: Match) -> Feed | None:
        unshared = match.base is not None and await self._core.database.read(
            lambda tx: new_sessions.has_learned_since(tx, match)
        )
        if match.fork_at is None:
            # A wrong guess must neither show that memory to a stranger nor take it from its owner.
            return None if unshared and self._request.is_anonymous else await self._submit(match)
        try:
            fork = await self._fork(match)
        except NotInHistory:
            if match.base or match.repeats or not match.whole:
                raise
            # An edit has replaced that turn, and this request shows that the edit was not the chat's own.
            history = self._request.messages[: self._request.past]
            work = work_in_history(history)
            lines = await off_loop(work, lambda: [n for m in history for n in transcript_of(m)])
            fork = await self._fork(match, lines)
        found_again = match.base is None and match.repeats is None
        return await self._submit_to_new(fork, found_again=found_again, rebuild=unshared)

    async def _fork(self, match: Match, lines: Sequence[TranscriptMessage] = ()) -> Match:
        made = []

        def adopt(tx: Tx, fork: Session) -> None:
            self._join_chat(tx, fork, match)
            made.append(new_sessions.take_over(tx, fork.id, match))

        parent = match.snapshot.session
        await self._core.branches.fork(self._caller, parent.id, match.fork_at, adopt=adopt, lines=lines)
        return match.replace(snapshot=made[-1])

    def _join_chat(self, tx: Tx, session: Session, match: Match | None) -> None:
        if chat := self._lookup.chat(tx, match):
            chats.add(tx, chat, session.id)

    async def _import(self, match: Match | None) -> Match:
        """`match` is one that could not be used."""
        core, request = self._core, self._request
        history = request.messages[: request.past]
        setup = Setup(request.instructions, tools=request.tools)
        new = NewSession(
            request.profile, request.user, setup, history=(*map(as_opening, history[:1]), *history[1:])
        )
        if history:
            new = new.replace(affinity=await core.database.read(self._lookup.affinity))
        made = []

        def adopt(tx: Tx, session: Session) -> None:
            self._join_chat(tx, session, match)
            made.append(session_queue.snapshot(tx, session.id))

        try:
            session = await core.sessions.create(self._caller, new, adopt)
        except NotFound:
            raise no_such_model(request.profile) from None
        self._imported = True
        if history:  # a long one is stored after the session's row
            return Match(await core.database.read(lambda tx: session_queue.snapshot(tx, session.id)))
        return Match(made[-1])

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
        if not (base or self._imported or match.repeats) and aside_before(request.messages, request.past):
            base = Base(request.past, session.state.last_turn, session.state, stored.log)
        if base is not None:
            # A first prompt fits the log to its model.
            traits = (await core.targets.of(stored)).traits if stored.prefix else Traits(system_messages=True)
            past = request.messages[: request.past]
            known, work = stored.with_state(kind=kind), work_in_history(past[base.length :])
            edited = await off_loop(work, edits.rewrite, known, wire, traits, past, base)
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

        def finishing(tx: Tx, conversation: Conversation, turn: Turn) -> None:
            indexing.record(tx, self._lookup, match, turn, planned.instructions, imported=self._imported)
            first, last = turn.outcome.message_range or (0, 0)
            served = first < last or any(opened.effect for opened in conversation.state.round)
            if config.toolsets and not (served or match.repeats):
                attempts.remove(tx, session.id, turn.id)

        turn = planned.turn.with_notes_first(*self._notes).replace(
            setup_change=planned.turn.setup_change.replace(rebuild=rebuild),
            callbacks=Callbacks(rewrite=rewrite if edited else None, finishing=finishing),
        )
        if match.repeats:
            again = partial(core.regeneration.rewrite, match.repeats, TurnInput(), Consent(later=True))
            turn = turn.with_callbacks(rewrite=again)
        if match.whole or request.past:  # a message sent without its history follows whatever came before it
            turn = turn.with_callbacks(guard=guard).replace(on_busy="reject")
        feed = await core.turns.submit(self._caller, session.id, turn)
        if config.toolsets and feed.turn.session_id == session.id:
            attempt = Attempt(session.id, feed.turn.id, self._digest)
            await core.database.write(lambda tx: attempts.add(tx, attempt))
        self.absorbs, self.dropped = planned.absorbs, set(request.fields)
        self.optional = self._request.fields.keys() - self.dropped - set(config.client_fields)
        return feed
