"""Works out how a reply or a tool's result changes a turn and its conversation. Pure functions."""

from collections.abc import Sequence

from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import numbered
from app.services.model_calls.pricing import note_cost
from app.services.model_calls.result import CallResult
from app.services.model_calls.settle import Settled
from app.services.prefix import instructions
from app.services.tools import rounds
from app.services.turns import endings
from app.services.turns.prepared_input import PreparedInput
from app.services.turns.request import ClientKind, Rewrite
from app.values.base import Value
from app.values.calls import Stop
from app.values.messages import Role
from app.values.parity import Cause, Declared
from app.values.profile import Kind
from app.values.rollouts import Cost
from app.values.sessions import OpenCall, TranscriptMessage, TranscriptRow
from app.values.turns import BETWEEN_REPLIES, Notes, Start, Status, Turn


class Progress(Value):
    """All that one commit of a turn stores."""

    conversation: Conversation
    turn: Turn
    rows: tuple[TranscriptRow, ...] = ()
    call: Settled | None = None
    """The model call to book."""
    note: Cost | None = None
    """The cost of the note that told the model of a refresh."""
    last_kept: int | None = None
    """The stored transcript's messages after this number are hidden."""
    replaced: tuple[str, ...] = ()
    """The turns whose place this one takes."""


def reply_number(before: Conversation, prepared: PreparedInput, rewrite: Rewrite | None) -> int:
    """Return the number that `after_reply` will give the reply in the transcript."""
    kept = before.state.last_message_number + len(rewrite.lines if rewrite else ())
    return kept + prepared.line_count(before) + 1


def after_reply(
    before: Conversation,
    turn: Turn,
    prepared: PreparedInput,
    call: CallResult,
    now: float,
    *,
    last_step: bool,
    last_try: bool,
    rewrite: Rewrite | None,
    client: ClientKind,
    reasoning: str,
) -> Progress:
    """Return the progress in which the input and the reply join the log, and the reply's calls are open.

    On the `last_try`, a reply none of whose calls can be run ends the turn. The transcript keeps the
    `reasoning` only if it holds the client's history: a resent reply has none, and could not share its row.
    """
    reply = call.reply
    calls = rounds.open_round(before, reply, may_run=not last_step, as_written=client.takes_raw_calls)
    said = TranscriptMessage(
        Role.ASSISTANT,
        reply.text,
        tool_calls=rounds.transcript_calls(reply, calls),
        reasoning="" if client.resends_history else reasoning,
    )
    messages = [*(rewrite.lines if rewrite else ()), *prepared.transcript(before), said]
    rows = numbered(messages, now, after=before.state.last_message_number, turn_id=turn.id)
    if reply.stop is Stop.LENGTH:
        calls = endings.without_server_calls(calls)
    withholds = reply.stop is Stop.REFUSAL
    goes_on = reply.stop is Stop.PAUSED and not last_step
    entries = endings.exchange(
        before.wire, call.sent + call.hidden, reply, goes_on=goes_on, withholds=withholds
    )
    after = before.replace(session=before.session.replace(updated_at=now, touched_at=call.settled.call.at))
    after = after.extended(entries).with_state(
        baseline=call.settled.baseline,
        declared=(),
        rebuilt=False,
        cached_length=0,
        warming=None,
        round=calls,
        last_message_number=rows[-1].number,
        last_turn=turn.id,
        opening_note=None,
    )
    if withholds:  # the service's notes were left out with the input, and are still due
        after = after.declaring(Declared(Cause.HISTORY_EDIT)).with_state(
            opening_note=before.state.opening_note
        )
    else:
        after = _with_notes(after, prepared)

    turn = _with_call(turn, after, call, _start(before, turn, prepared, rewrite))
    if (calls and not after.state.awaited) or reply.stop is Stop.PAUSED:  # the model would be called again
        if reply.stop is Stop.LENGTH:
            turn = turn.replace(status=Status.COMPLETED)
        elif last_step or (last_try and endings.none_can_run(calls)):
            outcome = turn.outcome.replace(stop_reason="step_limit")
            turn = turn.replace(status=Status.COMPLETED, outcome=outcome)
    if reply.stop is Stop.CANCELLED:
        turn = turn.replace(status=Status.CANCELLED)
    note = note_cost(call.settled.call.target, prepared.update) if prepared.update else None
    progress = Progress(after, turn, rows, call.settled, note)
    return progress.replace(last_kept=rewrite.last_kept, replaced=rewrite.replaced) if rewrite else progress


def with_held(progress: Progress, calls: Sequence[OpenCall], now: float) -> Progress:
    """Return the progress of `after_reply` once it is known which of the calls wait for approval."""
    *earlier, reply = progress.rows
    marked = tuple(
        call.replace(needs_approval=opened.approval == "pending")
        for call, opened in zip(reply.message.tool_calls, calls, strict=True)
    )
    reply = reply.replace(message=reply.message.replace(tool_calls=marked))
    return with_round(progress.replace(rows=(*earlier, reply)), calls, now)


def with_round(progress: Progress, calls: Sequence[OpenCall], now: float) -> Progress:
    """Return the progress with these calls as its open round, and their results in the transcript."""
    conversation = progress.conversation
    calls, lines = rounds.showing(calls)
    rows = numbered(lines, now, after=conversation.state.last_message_number, turn_id=progress.turn.id)
    last = conversation.state.last_message_number + len(rows)
    changed = conversation.with_state(round=calls, last_message_number=last)
    return progress.replace(conversation=changed, rows=progress.rows + rows)


def settled(progress: Progress) -> Progress:
    """End the turn if it has nothing more to do, or can only wait for the client."""
    conversation, turn = progress.conversation, progress.turn
    state = conversation.state
    if turn.status is Status.CANCELLED:
        return progress
    if not state.round and turn.outcome.stop_reason != Stop.PAUSED:
        turn = turn.replace(status=Status.COMPLETED)
    elif state.awaits_client and not any(opened.runs_now for opened in state.round):
        outcome = turn.outcome.replace(tool_calls=state.awaited, approvals=state.approvals)
        turn = turn.replace(status=Status.REQUIRES_ACTION, outcome=outcome)
    if turn.status is Status.COMPLETED:
        conversation = conversation.with_state(turns=state.turns + 1)
    return progress.replace(conversation=conversation, turn=turn)


def _with_notes(after: Conversation, prepared: PreparedInput) -> Conversation:
    if prepared.noted is not None:
        after = after.with_state(noted_epoch=prepared.noted[0], noted_version=prepared.noted[1])
    if prepared.noted_instructions is not None:
        after = after.replace(setup=instructions.with_noted(after.setup, prepared.noted_instructions))
    return after


def _start(
    before: Conversation, turn: Turn, prepared: PreparedInput, rewrite: Rewrite | None
) -> Start | None:
    state = before.state
    if turn.outcome.message_range is not None:
        rewritten = any(each.cause in (Cause.COMPRESSION, Cause.HISTORY_EDIT) for each in state.declared)
        return None if rewritten else turn.outcome.start
    notes = None
    if prepared.noted or prepared.noted_instructions is not None or state.opening_note:
        noted = instructions.noted(before.setup)
        notes = Notes(state.noted_epoch, state.noted_version, noted, state.opening_note)
    number = state.last_message_number + (len(rewrite.lines) if rewrite else 0)
    return Start(len(before.log), min(state.unchanged_length, len(before.log)), number, notes)


def _with_call(turn: Turn, after: Conversation, call: CallResult, start: Start | None) -> Turn:
    """Add a committed model call to the turn, which reports the first of its calls that broke the cache."""
    outcome, entry, last = turn.outcome, call.settled.entry, after.state.last_message_number
    assert entry.verdict is not None
    usage = call.reply.usage.replace(passes=()) if entry.estimated else entry.usage
    verdict = entry.verdict.replace(diagnostics=entry.diagnostics) if entry.diagnostics else entry.verdict
    breaks_first = outcome.cache is None or (outcome.cache.cause is None and verdict.cause is not None)
    return turn.replace(
        input=None,
        fell_back=turn.fell_back or after.on_fallback,
        text=BETWEEN_REPLIES.join(text for text in (turn.text, call.reply.text) if text),
        reasoning=turn.reasoning + call.reply.reasoning,
        outcome=outcome.replace(
            model=_model_name(after),
            epoch=after.state.epoch,
            message_range=(outcome.message_range[0] if outcome.message_range else last, last),
            start=start,
            stop_reason=call.reply.stop.value,
            usage=usage if outcome.usage is None else outcome.usage + usage,
            cache=verdict if breaks_first else outcome.cache,
        ),
    )


def _model_name(conversation: Conversation) -> str:
    settings = conversation.pinned.settings
    stand_in = settings.kind is Kind.SIMULATOR and conversation.pinned_version.config.provider is None
    return f"simulator/{settings.model}" if stand_in and settings.model != "simulator" else settings.model
