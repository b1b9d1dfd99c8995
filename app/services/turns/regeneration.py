"""Regenerating or editing a turn: a new turn that follows the history as it stood at an earlier point."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from app.errors import Conflict, Invalid
from app.providers.wires.repair import portable_id
from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import parts_of, with_tags_escaped
from app.services.model_calls import parity
from app.services.prefix import instructions
from app.services.sessions.branches import Branches, NotInHistory, find_turn, get_turn, restored
from app.services.turns import cuts, unanswered
from app.services.turns.cuts import Consent, Cut
from app.services.turns.feeds import Feed
from app.services.turns.request import Callbacks, Rewrite, TurnRequest
from app.services.turns.service import Turns
from app.store import sessions, transcript, turns
from app.store.database import Database
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Message, Role, ToolResult
from app.values.sessions import Caller, OpenCall, Session, State, TranscriptMessage, TranscriptRow
from app.values.turns import KEY_IS_SPENT, Start, Status, Turn, TurnInput


class _Past(Value):
    """The stored history up to the point from which a turn is regenerated."""

    rewrite: Rewrite
    """The rewrite, whose conversation is still to be replaced by the one at the cut."""
    turn: Turn
    """The turn in which the cut falls."""
    checkpoint: State
    round: tuple[OpenCall, ...]
    """The calls just before the cut, with their results. None of them runs again."""
    after_effect: bool


class Regeneration:
    def __init__(self, database: Database, branches: Branches, turns: Turns) -> None:
        self._database = database
        self._branches = branches
        self._turns = turns

    async def submit(
        self, caller: Caller, session_id: str, turn_id: str, request: TurnRequest, consent: Consent
    ) -> Feed:
        """Regenerate a turn. Its input, context and metadata are used where `request` has none."""
        session = await self._database.read(lambda tx: sessions.get(tx, session_id, caller.tenant))
        session.require_native()
        if feed := await self._turns.repeated(session.tenant, request.idempotency):
            if feed.turn.status is Status.FAILED:
                raise Invalid("idempotency_key_spent", KEY_IS_SPENT, turn_id=feed.turn.id, committed=True)
            return feed
        old, given = await self._database.read(lambda tx: get_turn(tx, session, turn_id)), request.input
        consent = consent.replace(added=consent.added and caller.browser is None)
        request = request.replace(
            input=given.replace(regenerates=turn_id),
            metadata=request.metadata or old.metadata,
            callbacks=Callbacks(rewrite=partial(self.rewrite, turn_id, given, consent)),
        )
        return await self._turns.submit(caller, session_id, request)

    async def rewrite(
        self, turn_id: str, given: TurnInput, consent: Consent, stored: Conversation
    ) -> Rewrite:
        """Return the history that the new turn follows. Under the lease, it sees all earlier turns' work."""
        past = await self._database.read(lambda tx: _read(tx, stored, turn_id, given, consent))
        if isinstance(past, Rewrite):
            return past
        snapshot = SessionSnapshot(stored.session, 0, 0, stored.newest_epoch, stored.head)
        then = await self._branches.at(snapshot, past.turn.session_id, past.checkpoint)
        start = _after_calls(then, past.round) if past.after_effect else past.turn.outcome.start
        then = (
            cut_back(then, start)
            if start
            else await self._rebuilt(snapshot, then, past.rewrite.last_kept or 0)
        )

        # The old turn's own prefix is kept, since that is what the provider has cached.
        then = restored(stored, then)
        then = then.replace(
            setup=then.setup.replace(tools=stored.setup.tools, toolsets=stored.setup.toolsets)
        )
        then = then.with_state(
            round=past.round,
            turns=past.checkpoint.turns - (past.turn.status is Status.COMPLETED),
            compact_after=len(then.log) if start else 0,  # the old turn compacted, if that was due
        )
        return past.rewrite.replace(conversation=then)

    async def _rebuilt(self, snapshot: SessionSnapshot, then: Conversation, last_kept: int) -> Conversation:
        """Rebuild the log from an earlier checkpoint and the transcript, if the cut's place is not known."""
        found, since = await self._database.read(
            lambda tx: _since_checkpoint(tx, snapshot.session, last_kept)
        )
        then = await self._branches.at(snapshot, *found) if found else cut_back(then, Start(0, 0, 0))
        entries = (then.wire.encode(with_tags_escaped(message)) for message in since)
        return then.extended(await asyncio.to_thread(list, entries))


def _after_calls(conversation: Conversation, calls: Sequence[OpenCall]) -> Start | None:
    """Return the place in the log after the reply that made these calls, or None if it was compacted."""
    wanted = [portable_id(opened.call.id) for opened in calls]
    for place in reversed(range(len(conversation.log))):
        entry = conversation.log[place]
        made = conversation.wire.decode(entry).calls if entry.role is Role.ASSISTANT else ()
        if [portable_id(call.id) for call in made] == wanted:
            return Start(place + 1, place, 0)
    return None


def cut_back(after: Conversation, start: Start) -> Conversation:
    """Cut the log back to a turn's start, and make the request before that the parity baseline."""
    sent = after.wire.assemble(after.pinned, after.log[: start.sent], 0)
    last = after.state.baseline
    baseline = last and last.cut_back(parity.compare(sent, None).fingerprint, start.sent)
    before = after.replace(log=after.log[: start.length]).with_state(baseline=baseline, declared=())
    if (notes := start.notes) is None:
        return before
    return before.replace(setup=instructions.with_noted(before.setup, notes.instructions)).with_state(
        noted_epoch=notes.epoch, noted_version=notes.version, opening_note=notes.opening
    )


def _read(tx: Tx, stored: Conversation, turn_id: str, given: TurnInput, consent: Consent) -> _Past | Rewrite:
    """Read the history that the new turn will follow. If none is dropped, return the finished `Rewrite`."""
    session = stored.session
    *tried, turn_id = unanswered.chain(tx, session.id, turn_id)
    for each in tried:
        given = unanswered.input_again(tx, get_turn(tx, session, each), given)
    turn = get_turn(tx, session, turn_id)
    if turn.outcome.message_range is None and turn.session_id == session.id:
        return unanswered.sent_again(tx, turn, given, stored, tried)
    cut = cuts.find(tx, stored, turn, consent, editing=bool(given.parts))
    rewrite = _rewrite_at(tx, stored, cut, given, tried)
    if not cut.dropped:
        return rewrite
    results, reply = _last_round(tx, session, cut.last_kept)
    if cut.after_effect and reply and reply.turn_id:
        turn = get_turn(tx, session, reply.turn_id)
    if (checkpoint := turns.checkpoint(tx, turn.session_id, turn.id)) is None:
        raise NotInHistory
    by_id = stored_results(tx, session, results)
    calls = reply.message.tool_calls if reply else ()
    opened = tuple(OpenCall(call, result=by_id.get(call.id), shown=call.id in by_id) for call in calls)
    return _Past(rewrite, turn, checkpoint, opened, cut.after_effect)


def _rewrite_at(tx: Tx, stored: Conversation, cut: Cut, given: TurnInput, tried: Sequence[str]) -> Rewrite:
    ids = [row.id_for_client for row in cut.question]
    # A turn that carried other inputs has several questions, and the client's id says which one is meant.
    meant = ids.index(given.client_id) + 1 if given.client_id in ids else len(ids)
    earlier = _whole(tx, stored.session, cut.question[:meant])
    if earlier and earlier[-1].role is Role.USER:
        own = earlier.pop()
        given = TurnInput(parts_of(own), context=own.context, client_id=own.client_id).edited(given)
    replaced = (*tried, *{row.turn_id for row in cut.dropped if row.turn_id})
    return Rewrite(stored, cut.last_kept, input=given, earlier=_messages(earlier), replaced=replaced)


def _last_round(tx: Tx, session: Session, last: int) -> tuple[list[TranscriptRow], TranscriptRow | None]:
    """Return the tool results that end the transcript at the number `last`, and the message before them."""
    results: list[TranscriptRow] = []
    for row in transcript.backwards(tx, session.id, last + 1):
        if not cuts.is_result(row):
            return results, row
        results.append(row)
    return results, None


def _since_checkpoint(
    tx: Tx, session: Session, last: int
) -> tuple[tuple[str, State] | None, tuple[Message, ...]]:
    """Return the nearest checkpoint up to the number `last`, and the messages since, less final results."""
    _, end = _last_round(tx, session, last)
    since: list[TranscriptRow] = []
    found = None
    for row in transcript.backwards(tx, session.id, end.number + 1 if end else 0):
        turn = find_turn(tx, session, row.turn_id) if row.turn_id else None
        ends_here = turn and turn.outcome.message_range and turn.outcome.message_range[1] == row.number
        if turn and ends_here and (state := turns.checkpoint(tx, turn.session_id, turn.id)):
            found = turn.session_id, state
            break
        since.append(row)
    return found, _messages(_whole(tx, session, since[::-1]))


def stored_results(tx: Tx, session: Session, rows: Sequence[TranscriptRow]) -> dict[str, ToolResult]:
    """Return the tool results that these rows of the transcript hold, by the ids of their calls."""
    return {result.id: result for result in map(_result, _whole(tx, session, rows))}


def _whole(tx: Tx, session: Session, rows: Sequence[TranscriptRow]) -> list[TranscriptMessage]:
    """Return the rows' messages with the content of their attachments."""
    found = []
    for row in rows:
        message = row.message
        if message.images and not message.attachments:
            detail = "An earlier release stored this conversation's images, so it cannot be sent again."
            raise Conflict("turn_not_in_history", f"{detail} Rewind it and send a new turn.")
        filled = message.attachments and transcript.whole(tx, session.id, row.number, rewound=True)
        found.append(filled or message)
    return found


def _result(line: TranscriptMessage) -> ToolResult:
    return ToolResult(
        line.tool_call_id or "", parts_of(line) if line.attachments else line.text, line.is_error
    )


def _messages(lines: Sequence[TranscriptMessage]) -> tuple[Message, ...]:
    messages = []
    for results, group in groupby(lines, lambda line: line.role is Role.TOOL):
        if results:
            messages.append(Message(Role.TOOL, tuple(map(_result, group))))
        else:
            messages += (
                Message(line.role, (*parts_of(line), *line.tool_calls), client_id=line.client_id)
                for line in group
            )
    return tuple(messages)
