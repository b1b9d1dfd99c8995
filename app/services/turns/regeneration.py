"""Regenerating or editing a turn: a new turn that follows the past as it stood before the old one."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, takewhile

from app.errors import Conflict, NotFound
from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import parts_of, with_tags_escaped
from app.services.model_calls import parity
from app.services.prefix import instructions
from app.services.sessions.branches import Branches, checkpoint
from app.services.turns.feeds import Feed
from app.services.turns.request import Rewrite, TurnRequest
from app.services.turns.service import Turns
from app.store import sessions, transcript, turns
from app.store.database import Database
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Message, Role, ToolResult
from app.values.sessions import Caller, OpenCall, Session, TranscriptMessage, TranscriptRow
from app.values.turns import Start, Status, Turn, TurnInput


class _Original(Value):
    """What the store has of the turn to replace."""

    turn: Turn
    last_kept: int
    """The number of the last message before it."""
    round: tuple[OpenCall, ...]
    """The calls that its first request answered, with their results. None of them runs again."""
    said: tuple[TranscriptMessage, ...]
    """The rest of what that request added."""
    previous: str | None = None
    """Without a `Start`: the turn whose checkpoint is the nearest, if one has any."""
    between: tuple[TranscriptMessage, ...] = ()
    """The messages that followed that checkpoint."""


class Regeneration:
    def __init__(self, database: Database, branches: Branches, turns: Turns) -> None:
        self._database = database
        self._branches = branches
        self._turns = turns

    async def submit(self, caller: Caller, session_id: str, turn_id: str, request: TurnRequest) -> Feed:
        """The old turn's input, context and metadata serve where `request` has none."""
        session = await self._database.read(lambda tx: sessions.get(tx, session_id, caller.tenant))
        session.require_native()
        if request.idempotency and (feed := await self._turns.repeated(session.tenant, request.idempotency)):
            return feed
        original = await self._database.read(lambda tx: _read(tx, session, turn_id))
        earlier, given = original.said, request.input
        if earlier and earlier[-1].role is Role.USER:
            earlier, own = earlier[:-1], earlier[-1]
            given = TurnInput(given.parts or parts_of(own), context=given.context or own.context)

        replaced: list[str] = []

        async def rewrite(stored: Conversation) -> Rewrite:
            replaced.extend(
                await self._database.read(
                    lambda tx: transcript.turns_after(tx, session_id, original.last_kept)
                )
            )
            return await self._rewrite(original, stored)

        request = request.replace(
            input=given,
            earlier=tuple(_messages(earlier)),
            metadata=request.metadata or original.turn.metadata,
            rewrite=rewrite,
            all_or_nothing=True,
            finishing=lambda tx, _, turn: turns.mark_replaced(tx, session_id, replaced, turn.id),
        )
        return await self._turns.submit(caller, session_id, request)

    async def _rewrite(self, original: _Original, stored: Conversation) -> Rewrite:
        """The old turn's own prefix is kept, since that is what the provider has cached."""
        snapshot = SessionSnapshot(stored.session, 0, 0, stored.newest_epoch, stored.head)
        _, past = await self._branches.as_after(snapshot, original.turn.id)
        turns_before = past.state.turns - (original.turn.status is Status.COMPLETED)
        if original.previous is not None:
            _, past = await self._branches.as_after(snapshot, original.previous)
        else:
            past = _cut(past, original.turn.outcome.start or Start(0, 0, 0))
        added = [past.wire.encode(with_tags_escaped(message)) for message in _messages(original.between)]
        past = past.rewritten((*past.log, *added))

        setup = instructions.carried(stored.setup, past.setup)
        past = past.replace(setup=setup.replace(tools=stored.setup.tools, toolsets=stored.setup.toolsets))
        baseline = past.state.baseline
        past = past.with_state(
            baseline=baseline and baseline.replace(generation=past.state.generation),
            round=original.round,
            turns=turns_before,
            compact_after=len(past.log)
            if original.turn.outcome.start
            else 0,  # the old turn did, if it was due
            last_message_number=stored.state.last_message_number,
            started=stored.state.started,
        )
        return Rewrite(past, original.last_kept)


def _cut(after: Conversation, start: Start) -> Conversation:
    """Back to the turn's start. What the provider got before it becomes the request to extend."""
    sent = after.wire.assemble(after.pinned, after.log[: start.sent], 0)
    baseline = after.state.baseline and after.state.baseline.replace(
        fingerprint=parity.compare(sent, None).fingerprint,
        length=start.sent,
        input_tokens=None,
        held_tokens=0,
        response_id=None,
    )
    before = after.replace(log=after.log[: start.length]).with_state(baseline=baseline, declared=())
    if (notes := start.notes) is None:
        return before
    return before.replace(setup=instructions.with_noted(before.setup, notes.instructions)).with_state(
        noted_epoch=notes.epoch, noted_version=notes.version, opening_note=notes.opening
    )


def _read(tx: Tx, session: Session, turn_id: str) -> _Original:
    owner, _ = checkpoint(tx, session, turn_id)
    turn = turns.find(tx, owner, turn_id)
    if turn is None or turn.outcome.message_range is None:
        raise Conflict("turn_not_in_history", "That turn has no reply to replace.")
    start, reply = turn.outcome.start, turn.outcome.message_range[0]

    # Newest first: the turn's own input, and then the message before it.
    own: list[TranscriptRow] = []
    rows = transcript.backwards(tx, session.id, reply)
    while (row := next(rows, None)) and (row.number > start.number if start else row.turn_id == turn_id):
        own.append(row)
    said = _whole(tx, session, own)
    results = {result.id: result for result in map(_result, takewhile(_is_result, said))}
    calls = row.message.tool_calls if row else ()
    original = _Original(
        turn,
        row.number if row else 0,
        tuple(OpenCall(call, result=results.get(call.id)) for call in calls),
        said[len(results) :],
    )
    if start is not None:
        return original

    between = []
    while row and not (previous := _with_checkpoint(tx, session, row.turn_id)):
        between.append(row)
        row = next(rows, None)
    return original.replace(previous=previous if row else None, between=_whole(tx, session, between))


def _with_checkpoint(tx: Tx, session: Session, turn_id: str | None) -> str | None:
    with suppress(NotFound, Conflict):
        return turn_id if turn_id and checkpoint(tx, session, turn_id) else None
    return None


def _whole(tx: Tx, session: Session, newest_first: list[TranscriptRow]) -> tuple[TranscriptMessage, ...]:
    found = []
    for row in reversed(newest_first):
        message = row.message
        if message.images and not message.attachments:
            detail = "An earlier release stored this conversation's images, so it cannot be sent again."
            raise Conflict("turn_not_in_history", f"{detail} Rewind it and send a new turn.")
        found.append((message.attachments and transcript.whole(tx, session.id, row.number)) or message)
    return tuple(found)


def _is_result(line: TranscriptMessage) -> bool:
    return line.role is Role.TOOL


def _result(line: TranscriptMessage) -> ToolResult:
    return ToolResult(
        line.tool_call_id or "", parts_of(line) if line.attachments else line.text, line.is_error
    )


def _messages(lines: Sequence[TranscriptMessage]) -> list[Message]:
    messages = []
    for results, group in groupby(lines, _is_result):
        if results:
            messages.append(Message(Role.TOOL, tuple(map(_result, group))))
        else:
            messages += (Message(line.role, (*parts_of(line), *line.tool_calls)) for line in group)
    return messages
