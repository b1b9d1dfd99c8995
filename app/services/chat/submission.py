"""Submits a chat request as a turn: to the session that matches it, to a fork, or to a new session."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

from app.errors import Conflict, NotFound, Problem, StoreUnavailable
from app.providers import Traits, Wire, wire_for
from app.services.chat import edits, effects, fields, indexing, new_sessions
from app.services.chat.digests import Chain
from app.services.chat.edits import EditBase
from app.services.chat.effects import EarlierTurns
from app.services.chat.history import inline_system_before, results_as_user_message
from app.services.chat.matching import Lookup, Match, is_busy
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
from app.services.turns.request import Rewrite
from app.store import attempts, chats, session_queue
from app.store.attempts import Attempt
from app.store.history_index import Owner
from app.store.tx import Tx
from app.values.profile import Kind
from app.values.sessions import Caller, Session, Setup, TranscriptMessage
from app.values.turns import Turn, TurnInput

_LOST_RACE = ("session_busy", "session_moved", "turn_not_in_history")
"""The codes of the conflicts after which the next match is tried."""


def no_such_model(name: str) -> Problem:
    detail = f"`model` names a profile, and there is none called {name!r}. GET /v1/models lists them."
    return Problem(404, "model_not_found", detail, param="model")


def _simply_continues(request: ChatRequest, match: Match) -> bool:
    """Return whether the request follows the session's last turn, so no other turn's effects matter."""
    if match.fork_at or match.edit_base:
        return False
    is_fork = match.snapshot.session.parent_id is not None
    return not request.has_history or not (is_fork or is_busy(match.snapshot))


class Submission:
    """One attempt to start a turn for a request."""

    def __init__(self, core: Core, caller: Caller, request: ChatRequest, chain: Chain, lineage: str) -> None:
        self._core, self._caller, self._request, self._chain = core, caller, request, chain
        self._owner = Owner(caller.own_tenant, request.user, request.profile)
        self._lookup = Lookup(self._owner, request, chain, lineage)
        self._notes: tuple[str, ...] = ()
        """Notes to the model on the effects of turns that the request leaves out."""
        self._new_session: Session | None = None
        """A session made for this request that a retry would not find."""
        self._imported = False
        self.absorbs = False
        """Whether a note carries a change of the system prompt, so that the cache is kept."""
        self.dropped: set[str] = set()
        """The request's fields that the provider did not get."""
        self.optional: set[str] = set()
        """The fields that were passed on although the profile does not list them."""

    async def start(self) -> Feed:
        """Start the turn on the first match that can take it, or else on an import of the history."""
        request, database = self._request, self._core.database
        matches = await database.read_by_key(self._lookup.find_ordinary) if request.has_history else []
        if not matches and (request.has_history or request.named):
            matches = await database.read(self._lookup.find)
        best = next(iter(matches), None)
        if best and _simply_continues(request, best) and (feed := await self._try(matches.pop(0))):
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
        return await self._submit_to_new(await self._import(best), retry_finds_it=False)

    async def erase_new_session(self) -> bool:
        """Erase a failed turn's new session, or each retry would leave one. Return whether it is gone."""
        return self._new_session is not None and await self._erase(self._new_session)

    @cached_property
    def _digest(self) -> str:
        return effects.request_digest(self._request, self._chain)

    def _earlier(self, match: Match | None, tx: Tx) -> EarlierTurns:
        request, named, now = self._request, self._lookup.named_session, self._core.clock()
        starts_anew = not request.has_history and named is not None and named.session.status != "open"
        if not starts_anew and (chat := self._lookup.chat(tx, match)):
            return effects.in_chat(tx, request, self._digest, chat, (match and match.last_shared) or "", now)
        return effects.in_no_chat(tx, request, self._digest, self._owner, now)

    async def _repeat(self, turn: Turn, earlier: EarlierTurns, best: Match | None) -> Feed | None:
        """Regenerate only the turn's final answer, in a fork that keeps what its tools did."""
        try:
            snapshot = await self._core.database.read(lambda tx: session_queue.snapshot(tx, turn.session_id))
        except NotFound:
            return None
        self._notes = earlier.notes(after=turn.id)
        is_whole = best is None or best.is_whole
        return await self._try(Match(snapshot, turn.id, is_whole=is_whole, repeats=turn.id))

    async def _try(self, match: Match) -> Feed | None:
        """Start the turn on a match. Return None if another request got there first, or erased it."""
        try:
            return await self._start_on(match)
        except NotFound:
            return None
        except Conflict as conflict:
            if conflict.code not in _LOST_RACE:
                raise
            return None

    async def _start_on(self, match: Match) -> Feed | None:
        has_later_memory = match.edit_base is not None and await self._core.database.read(
            lambda tx: new_sessions.has_learned_since(tx, match)
        )
        if match.fork_at is None:
            # A wrong guess must neither show that memory to a stranger nor take it from its owner.
            return None if has_later_memory and self._request.is_anonymous else await self._submit(match)
        try:
            fork = await self._fork(match)
        except NotInHistory:
            if match.edit_base or match.repeats or not match.is_whole:
                raise
            # An edit has replaced that turn, and this request shows that the edit was not the chat's own.
            history = self._request.history
            work = work_in_history(history)
            lines = await off_loop(work, lambda: [n for m in history for n in transcript_of(m)])
            fork = await self._fork(match, lines)
        retry_finds_it = match.edit_base is None and match.repeats is None
        return await self._submit_to_new(fork, retry_finds_it=retry_finds_it, rebuild=has_later_memory)

    async def _fork(self, match: Match, lines: Sequence[TranscriptMessage] = ()) -> Match:
        made = []

        def adopt(tx: Tx, fork: Session) -> None:
            self._join_chat(tx, fork, match)
            made.append(new_sessions.prepare_fork(tx, fork.id, match))

        parent = match.snapshot.session
        await self._core.branches.fork(self._caller, parent.id, match.fork_at, adopt=adopt, lines=lines)
        return match.replace(snapshot=made[-1])

    def _join_chat(self, tx: Tx, session: Session, match: Match | None) -> None:
        if chat := self._lookup.chat(tx, match):
            chats.add(tx, chat, session.id)

    async def _import(self, match: Match | None) -> Match:
        """Make a session from the request's history. It joins the chat of `match`, which was not usable."""
        core, request = self._core, self._request
        history = (*map(results_as_user_message, request.history[:1]), *request.history[1:])
        setup = Setup(request.instructions, tools=request.tools, has_frontend=False)
        new = NewSession(request.profile, request.user, setup, history=history)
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

    async def _submit_to_new(self, match: Match, *, retry_finds_it: bool, rebuild: bool = False) -> Feed:
        """Submit to a new session, and erase it if the turn is refused or turns out to be another's."""
        session = match.snapshot.session
        try:
            feed = await self._submit(match, rebuild=rebuild)
        except Problem:
            await self._erase(session)
            raise
        if feed.turn.session_id != session.id:
            await self._erase(session)
        elif not retry_finds_it:
            self._new_session = session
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

        edited = await self._edit(match, stored, kind, wire)
        planned = plan(request, match, edited.conversation if edited else stored, wire)

        def finishing(tx: Tx, conversation: Conversation, turn: Turn) -> None:
            indexing.record(tx, self._lookup, match, turn, planned.instructions, imported=self._imported)
            first, last = turn.outcome.message_range or (0, 0)
            ran_tools = first < last or any(opened.effect for opened in conversation.state.round)
            if config.toolsets and not (ran_tools or match.repeats):
                attempts.remove(tx, session.id, turn.id)

        turn = planned.turn.with_notes_first(*self._notes).with_callbacks(finishing=finishing)
        turn = turn.replace(setup_change=turn.setup_change.replace(rebuild=rebuild))
        if match.repeats:
            again = partial(core.regeneration.rewrite, match.repeats, TurnInput(), Consent(later=True))
            turn = turn.with_callbacks(rewrite=again)
        elif edited:
            turn = turn.with_callbacks(rewrite=partial(_apply_edit, edited))
        # A message that is sent without its history follows whatever came before it, and so needs no guard.
        if match.is_whole or request.has_history:
            guard = partial(_check_unchanged, session, is_edit=edited is not None)
            turn = turn.with_callbacks(guard=guard).replace(on_busy="reject")
        feed = await core.turns.submit(self._caller, session.id, turn)
        if config.toolsets and feed.turn.session_id == session.id:
            attempt = Attempt(session.id, feed.turn.id, self._digest)
            await core.database.write(lambda tx: attempts.add(tx, attempt))
        self.absorbs, self.dropped = planned.absorbs, set(request.fields)
        self.optional = self._request.fields.keys() - self.dropped - set(config.client_fields)
        return feed

    async def _edit(self, match: Match, stored: Conversation, kind: Kind, wire: Wire) -> Rewrite | None:
        """Return the session rewritten to the request's history, or None if it holds that already."""
        history, state, base = self._request.history, match.snapshot.session.state, match.edit_base
        if base is None:
            if self._imported or match.repeats or not inline_system_before(history, len(history)):
                return None
            # The last turn's system message stayed out of the log, and joins it now that it was resent.
            base = EditBase(len(history), state.last_turn, state, stored.log)
        traits = Traits(system_messages=True)  # a first prompt will fit the log to its model
        if stored.prefix:
            traits = (await self._core.targets.of(stored)).traits
        work = work_in_history(history[base.length :])
        return await off_loop(work, edits.rewrite, stored.with_state(kind=kind), wire, traits, history, base)


def _check_unchanged(then: Session, conversation: Conversation, *, is_edit: bool) -> None:
    """Refuse the turn if the session has changed since it was matched. An edit allows no change at all."""
    now = conversation.session
    moved = now.state.last_turn != then.state.last_turn or now.state.setup != then.state.setup
    if moved or now.status != then.status or (is_edit and now.revision != then.revision):
        raise Conflict("session_moved", "Another request changed this session. Send this one again.")


async def _apply_edit(edited: Rewrite, now: Conversation) -> Rewrite:
    """Put the edited log and state into the conversation as it was loaded under the lease."""
    session = now.session.replace(state=edited.conversation.state)
    return edited.replace(conversation=now.replace(log=edited.conversation.log, session=session))
