"""Forks and rewinds sessions, by making a turn's checkpoint the current state. Neither calls a model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from app.errors import Conflict, NotFound
from app.services.conversation.conversations import Conversation, Conversations, put_blocks
from app.services.conversation.hooks import Hooks
from app.services.conversation.messages import numbered
from app.services.prefix import instructions
from app.services.runtime.leases import Leases
from app.services.tools import approvals
from app.store import log, session_queue, sessions, transcript, turns
from app.store.database import Database
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Clock, new_id
from app.values.calls import Usage
from app.values.sessions import Caller, Session, State, TranscriptMessage
from app.values.turns import Turn


class NotInHistory(Conflict):
    def __init__(self) -> None:
        detail = "turn_id: that turn is unfinished, stored nothing, or was rewound or replaced."
        super().__init__("turn_not_in_history", detail)


@dataclass
class Branches:
    database: Database
    leases: Leases
    conversations: Conversations
    clock: Clock
    hooks: Hooks

    async def fork(
        self,
        caller: Caller,
        session_id: str,
        turn_id: str | None,
        *,
        adopt: Callable[[Tx, Session], None] | None = None,
        lines: Sequence[TranscriptMessage] = (),
    ) -> Session:
        """Make a session with the turns up to `turn_id`, or all finished ones. The parent is only read.

        `adopt` runs in the transaction that makes it. With `lines` as its transcript, the turn may be one
        that the parent's transcript has lost.
        """

        def read(tx: Tx) -> tuple[SessionSnapshot, str | None]:
            snapshot = session_queue.snapshot(tx, session_id, caller.tenant)
            return snapshot, turn_id or _before_running_turn(tx, snapshot.session)

        snapshot, turn_id = await self.database.read(read)
        parent, now = snapshot.session, self.clock()
        if turn_id and lines:
            owner, state = await self.database.read(lambda tx: _stored_checkpoint(tx, parent, turn_id))
            kept = await self.at(snapshot, owner, state.replace(last_message_number=len(lines)))
        else:
            owner, kept = await self.as_after(snapshot, turn_id)
        if (warming := kept.state.warming) is not None:  # its call is in the parent's ledger
            kept = kept.with_state(warming=warming.replace(key=None))
        child = kept.replace(
            session=kept.session.replace(
                id=new_id("ses"),
                parent_id=parent.id,
                key=None,
                chat_id=None,
                status="open",
                title_state=None if parent.title_state == "pending" else parent.title_state,
                created_at=now,
                updated_at=now,
                totals=Usage(),
                state=approvals.withdrawn(kept.state),
            )
        )

        def insert(tx: Tx) -> None:
            if sessions.lock(tx, parent.id) is None:
                raise NotFound("session", parent.id)
            last = child.state.last_message_number
            if turn_id and not lines and not transcript.shows(tx, parent.id, turn_id, last):
                raise NotFound("turn", turn_id)  # rewound since it was read
            sessions.insert(tx, child.session)
            put_blocks(tx, child)
            if not log.copy(tx, owner, child.session.id, child.state.generation, len(child.log)):
                raise NotFound("session", owner)
            if lines:
                transcript.write(tx, child.session.id, numbered(lines, now))
            else:
                transcript.copy(tx, parent.id, child.session.id, last)
            if adopt is not None:
                adopt(tx, child.session)

        await self.database.write(insert)
        if child.state.started:  # it has its prompt already, so its first turn will not announce it
            for hook in self.hooks.session_started:
                await hook(child.session)
        return child.session

    async def rewind(self, caller: Caller, session_id: str, turn_id: str) -> Session:
        async with self.leases.hold(session_id, caller.tenant) as (lease, snapshot):
            stored = await self.conversations.load_open(snapshot)
            _, kept = await self.as_after(snapshot, turn_id)
            kept = kept.replace(session=kept.session.replace(state=approvals.withdrawn(kept.state)))

            def hide_later(tx: Tx) -> None:
                transcript.rewind(tx, session_id, kept.state.last_message_number)
                sessions.set_touched(tx, session_id, kept.session.touched_at)

            saved = await self.conversations.save(lease, stored, restored(stored, kept), hide_later)
        return saved.session

    async def as_after(self, snapshot: SessionSnapshot, turn_id: str | None) -> tuple[str, Conversation]:
        """Return the id of the session that holds the turn's log, and the conversation as it was after it.

        That session may be an ancestor. The conversation has the prefix, epoch and parity baseline of that
        time.
        """
        session = snapshot.session
        if turn_id is None:
            return session.id, await self.conversations.load(snapshot)
        owner, state = await self.database.read(lambda tx: checkpoint(tx, session, turn_id))
        return owner, await self.at(snapshot, owner, state)

    async def at(self, snapshot: SessionSnapshot, owner: str, state: State) -> Conversation:
        """Return the conversation at a checkpoint, whose log the session `owner` holds."""
        session = snapshot.session
        kept = await self.conversations.as_of(snapshot.replace(session=session.replace(id=owner)), state)
        touched_at, then, now = session.touched_at, state.baseline, session.state.baseline
        if then is not None and now is not None and then.fingerprint != now.fingerprint:
            # The provider need not have an entry that ends just here, and missing one is no break.
            state = state.replace(baseline=then.replace(held_tokens=0, endpoint=now.endpoint))
            touched_at = (
                touched_at if (then.prefix, then.generation) == (now.prefix, now.generation) else then.at
            )
        return kept.replace(session=session.replace(state=state, touched_at=touched_at))


def restored(stored: Conversation, earlier: Conversation) -> Conversation:
    """Return an earlier state of a conversation as the generation that follows `stored`.

    Going back reuses no message's number, and undoes no update of the instructions.
    """
    result = earlier.rewritten(earlier.log).replace(setup=instructions.carried(stored.setup, earlier.setup))
    baseline = result.state.baseline
    return result.with_state(
        baseline=baseline and baseline.replace(generation=result.state.generation),
        last_message_number=stored.state.last_message_number,
        started=stored.state.started,
    )


def _before_running_turn(tx: Tx, session: Session) -> str | None:
    """Return the turn before the running one, or None unless a running turn has stored a step."""
    last = turns.find(tx, session.id, session.state.last_turn) if session.state.last_turn else None
    if last is None or last.status.finished:
        return None
    rows = transcript.backwards(tx, session.id, session.state.last_message_number + 1)
    before = next((row for row in rows if row.turn_id != last.id), None)
    if before and before.turn_id:
        with suppress(NotFound, NotInHistory):
            if _stored_checkpoint(tx, session, before.turn_id)[1].last_message_number == before.number:
                return before.turn_id
    detail = "A turn is running, and no checkpoint holds just what came before it. Try again once it ends."
    raise Conflict("session_busy", detail, retry_after=1)


def checkpoint(tx: Tx, session: Session, turn_id: str) -> tuple[str, State]:
    """Return a turn's owner and checkpoint, provided that the whole turn is in the present history."""
    owner, state = _stored_checkpoint(tx, session, turn_id)
    if not transcript.shows(tx, session.id, turn_id, state.last_message_number):
        raise NotInHistory
    return owner, state


def _stored_checkpoint(tx: Tx, session: Session, turn_id: str) -> tuple[str, State]:
    turn = get_turn(tx, session, turn_id)
    if (state := turns.checkpoint(tx, turn.session_id, turn_id)) is None:
        raise NotInHistory
    return turn.session_id, state


def get_turn(tx: Tx, session: Session, turn_id: str) -> Turn:
    if (turn := find_turn(tx, session, turn_id)) is None:
        raise NotFound("turn", turn_id)
    return turn


def find_turn(tx: Tx, session: Session, turn_id: str) -> Turn | None:
    """Find a turn in the session or, if a fork inherited it, in the ancestor that its `session_id` names."""
    owner: Session | None = session
    while owner is not None:
        if (turn := turns.find(tx, owner.id, turn_id)) is not None:
            return turn
        owner = sessions.find(tx, owner.parent_id, session.tenant) if owner.parent_id else None
    return None
