"""Reads what a past turn was sent and what it answered, from its checkpoint and its transcript."""

from app.errors import Conflict
from app.services import prompt
from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import SPEAKER
from app.services.core import Core
from app.services.sessions.branches import get_turn
from app.services.turns.cuts import Consent, is_result
from app.services.turns.prepared_input import PreparedInput
from app.services.turns.regeneration import cut_back, stored_results
from app.store import rehearsals, session_queue, transcript, turns
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.calls import Stop
from app.values.messages import Role, Text, ToolResult
from app.values.rehearsals import RehearsedUsageOut
from app.values.sessions import State, TranscriptMessage
from app.values.turns import Turn, TurnInput, Unlogged

_LINES_BEFORE = 12


class Skipped(Exception):
    """Says why a turn cannot be replayed. The reason outlives the session, so it quotes nothing."""


class Answered(Value):
    """What the records show of an answered turn."""

    turn: Turn
    checkpoint: State
    lines: tuple[TranscriptMessage, ...]
    """The last messages before its first reply. They end with its input."""
    input: str
    replies: tuple[TranscriptMessage, ...]
    results: dict[str, ToolResult]
    """The results that its tool calls got within the turn, by the ids of the calls."""
    usage: RehearsedUsageOut


class Recording(Value):
    answered: Answered
    before: Conversation
    """The conversation as it stood before the input, with the prefix that it had then."""
    prepared: PreparedInput = PreparedInput()
    """The input, without any note on changed instructions, since that depends on the version."""

    @property
    def unlogged(self) -> Unlogged:
        return self.answered.turn.outcome.unlogged or Unlogged()


async def load(core: Core, session_id: str, turn_id: str) -> Recording:
    """Return the turn's recording. Raises `Skipped`, or `NotFound` if its session was erased."""
    try:
        snapshot, answered = await core.database.read(lambda tx: _read(tx, session_id, turn_id))
        after = await core.branches.at(snapshot, session_id, answered.checkpoint)
        if after.prefix is None:
            raise Skipped("Its prompt is no longer stored.")
        if await core.prefixes.shows_erased(after):
            raise Skipped("Its prompt shows something that has been erased since.")
        return _from_log(answered, after) or await _from_transcript(core, answered, after)
    except Conflict:
        raise Skipped("Its request is no longer on record.") from None


def _read(tx: Tx, session_id: str, turn_id: str) -> tuple[SessionSnapshot, Answered]:
    snapshot = session_queue.snapshot(tx, session_id)
    turn = get_turn(tx, snapshot.session, turn_id)
    checkpoint, numbers = turns.checkpoint(tx, session_id, turn_id), turn.outcome.message_range
    assert checkpoint is not None and numbers is not None
    own = transcript.of_turn(tx, turn)
    asked, answer = [r for r in own if r.number < numbers[0]], [r for r in own if r.number >= numbers[0]]
    earlier = transcript.stretch(tx, session_id, range(max(own[0].number - _LINES_BEFORE, 1), own[0].number))
    said = list(filter(is_result, asked)) if asked and is_result(asked[-1]) else asked[-1:]
    return snapshot, Answered(
        turn,
        checkpoint,
        lines=tuple(row.message for row in (*earlier, *asked))[-_LINES_BEFORE:],
        input="\n\n".join(row.message.text for row in said),
        replies=tuple(row.message for row in answer if row.message.role is Role.ASSISTANT),
        results=stored_results(tx, snapshot.session, list(filter(is_result, answer))),
        usage=rehearsals.usage_of(tx, session_id, turn_id),
    )


def _from_log(answered: Answered, after: Conversation) -> Recording | None:
    """Take the request from the log. None if that was rewritten during the turn, or withholds its input."""
    start, log = answered.turn.outcome.start, after.log
    after = after.with_state(round=())
    withheld = answered.turn.outcome.stop_reason == Stop.REFUSAL and len(answered.replies) == 1
    if start is None or withheld:
        return None
    replies = [at for at in range(start.length, len(log)) if log[at].role is Role.ASSISTANT]
    if len(replies) < len(answered.replies):
        return None
    end = replies[-len(answered.replies)]
    said = [at for at in range(start.length, end) if log[at].role is not Role.SYSTEM]
    if not said or log[said[-1]].role is not Role.USER:  # it began with tool results alone
        return Recording(answered, cut_back(after, start.replace(length=end)))

    question = after.wire.decode(log[said[-1]])
    first, parts, block = question.parts[0], question.parts, ""
    if isinstance(first, Text) and first.text.startswith(prompt.CONTEXT_TAG):
        block, parts = first.text, parts[1:]
    block = block if start.notes is None else prompt.without_update(block)
    prepared = PreparedInput(TurnInput(parts), block=block, speaker=question.name)
    return Recording(answered, cut_back(after, start.replace(length=said[-1])), prepared)


async def _from_transcript(core: Core, answered: Answered, after: Conversation) -> Recording:
    """Make the request again as a regeneration would have, had it come straight after the turn."""
    turn, everything = answered.turn, Consent(later=True, effects=True)
    rewrite = await core.regeneration.rewrite(turn.id, TurnInput(), everything, after)
    given, before = rewrite.input or TurnInput(), rewrite.conversation
    facts = prompt.clock_facts(after.pinned_version.config, turn.created_at) if given.parts else {}
    facts |= given.context
    speaker, note = str(facts.pop(SPEAKER, "")), before.state.opening_note
    block = prompt.context_block(facts, [note] if note else ())
    return Recording(answered, before, PreparedInput(given, rewrite.earlier, block, speaker=speaker))
