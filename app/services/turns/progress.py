"""What a reply or a tool's result makes of a turn and its conversation. Pure functions."""

from app.services.conversation.conversations import Conversation
from app.services.model_calls.result import CallResult
from app.services.tools import rounds
from app.services.turns.prepared_input import PreparedInput
from app.values.base import Value
from app.values.messages import Role, ToolResult
from app.values.parity import Baseline
from app.values.profile import Kind
from app.values.sessions import TranscriptMessage, TranscriptRow
from app.values.turns import Status, Turn


class Progress(Value):
    """All that one commit of a turn stores."""

    conversation: Conversation
    turn: Turn
    rows: tuple[TranscriptRow, ...] = ()
    call: CallResult | None = None
    """The model call to book."""


def after_reply(
    before: Conversation,
    turn: Turn,
    prepared: PreparedInput,
    call: CallResult,
    baseline: Baseline,
    now: float,
    *,
    last_step: bool,
) -> Progress:
    """The input and the reply join the log together, and the reply's tool calls open a round."""
    reply = call.reply
    assert reply.entry is not None
    messages = [
        *prepared.transcript(before),
        TranscriptMessage(Role.ASSISTANT, reply.text, tool_calls=reply.calls),
    ]
    rows = tuple(
        TranscriptRow(number, turn.id, now, message)
        for number, message in enumerate(messages, before.state.last_message_number + 1)
    )
    after = before.replace(session=before.session.replace(updated_at=now, touched_at=call.ledger_entry.at))
    after = after.extended([*call.sent, reply.entry]).with_state(
        baseline=baseline,
        declared=(),
        rebuilt=False,
        round=rounds.open_round(before, reply, may_run=not last_step) if reply.calls else (),
        last_message_number=rows[-1].number,
        last_turn=turn.id,
        opening_note=None,
    )
    if prepared.noted is not None:
        after = after.with_state(noted_epoch=prepared.noted[0], noted_version=prepared.noted[1])

    turn = _with_call(turn, after, call)
    if reply.calls and last_step and not after.state.awaited:
        turn = turn.replace(status=Status.COMPLETED, outcome=turn.outcome.replace(stop_reason="step_limit"))
    return Progress(after, turn, rows, call)


def after_result(before: Conversation, turn: Turn, result: ToolResult) -> Progress:
    return Progress(before.with_state(round=rounds.with_result(before.state.round, result)), turn)


def settled(progress: Progress) -> Progress:
    """End the turn if it has nothing more to do, or can only wait for the client."""
    conversation, turn = progress.conversation, progress.turn
    state = conversation.state
    if not state.round:
        turn = turn.replace(status=Status.COMPLETED)
    elif state.awaited and all(opened.for_client or opened.result for opened in state.round):
        turn = turn.replace(
            status=Status.REQUIRES_ACTION, outcome=turn.outcome.replace(tool_calls=state.awaited)
        )
    if turn.status is Status.COMPLETED:
        conversation = conversation.with_state(turns=state.turns + 1)
    return progress.replace(conversation=conversation, turn=turn)


def _with_call(turn: Turn, after: Conversation, call: CallResult) -> Turn:
    """The turn with one more committed call in it. It reports the first of its calls that broke the cache."""
    outcome, entry, last = turn.outcome, call.ledger_entry, after.state.last_message_number
    assert entry.verdict is not None
    breaks_first = outcome.cache is None or (outcome.cache.cause is None and entry.verdict.cause is not None)
    return turn.replace(
        input=None,
        text="\n\n".join(text for text in (turn.text, call.reply.text) if text),
        outcome=outcome.replace(
            model=_model_name(after),
            epoch=after.state.epoch,
            message_range=(outcome.message_range[0] if outcome.message_range else last, last),
            stop_reason=call.reply.stop.value,
            usage=entry.usage if outcome.usage is None else outcome.usage + entry.usage,
            cache=entry.verdict if breaks_first else outcome.cache,
        ),
    )


def _model_name(conversation: Conversation) -> str:
    settings = conversation.pinned.settings
    stand_in = settings.kind is Kind.SIMULATOR and conversation.pinned_version.config.provider is None
    return f"simulator/{settings.model}" if stand_in and settings.model != "simulator" else settings.model
