"""Gives the events that stored messages stand for. A running turn and a later reader both send these."""

from collections.abc import Iterable, Iterator, Sequence

from app.values.events import (
    Event,
    ReasoningDelta,
    StepStarted,
    TextDelta,
    ToolAnswered,
    ToolCalled,
    ToolDropped,
)
from app.values.messages import Role, ToolResult
from app.values.sessions import TranscriptRow, message_id
from app.values.turns import BETWEEN_REPLIES, Turn


def events_of(rows: Iterable[TranscriptRow]) -> Iterator[Event]:
    """Yield a step for each reply, with its texts and calls whole, and each tool's result."""
    last_input = None
    have_text: set[str | None] = set()
    for row in rows:
        message = row.message
        if message.role is Role.USER:
            last_input = row.turn_id, row.number
        elif message.role is Role.TOOL:
            result = ToolResult(message.tool_call_id or "", message.text, message.is_error)
            yield ToolAnswered(result, row.id, message.approval)
        elif message.role is Role.ASSISTANT:
            follows_input = last_input == (row.turn_id, row.number - 1)
            yield StepStarted(row.id, message_id(row.number - 1) if follows_input else None)
            if message.reasoning:
                yield ReasoningDelta(message.reasoning, row.id)
            if message.text:
                yield TextDelta(message.text, row.id, BETWEEN_REPLIES if row.turn_id in have_text else "")
                have_text.add(row.turn_id)
            for call in message.tool_calls:
                dropped = call.run_by == "nobody"
                yield ToolDropped(call.id, call.name, row.id) if dropped else ToolCalled(call, row.id)


def announced(rows: Sequence[TranscriptRow], turn: Turn) -> list[TranscriptRow]:
    """Return the rows for which the turn's stream has events.

    Before the first reply, those are the user's messages and the results of calls that were approved or
    denied. Other results there came from the client, or stand in for ones that it did not send.
    """
    replies = turn.outcome.message_range
    return [
        row
        for row in rows
        if row.message.role is Role.USER or row.message.approval or (replies and row.number >= replies[0])
    ]
