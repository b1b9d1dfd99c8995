"""Finds where a regeneration cuts the transcript. It drops a question or an effect only with consent."""

from collections.abc import Sequence
from itertools import takewhile

from app.errors import Conflict
from app.services.conversation.conversations import Conversation
from app.services.sessions.branches import NotInHistory
from app.services.tools.rounds import effects_in
from app.store import transcript
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import CLIENT, Role
from app.values.sessions import TranscriptRow
from app.values.turns import Turn


class LaterTurns(Conflict):
    def __init__(self) -> None:
        detail = "Other messages have followed that turn's answer. Send discard_later to remove them."
        super().__init__("later_turns", detail)


class Consent(Value):
    """What a regeneration may remove from the history."""

    later: bool = False
    """The questions that followed the turn."""
    effects: bool = False
    """Tool calls that may have changed something."""
    added: bool = True
    """Messages that the application added without a turn."""


class Cut(Value):
    last_kept: int
    """The number of the last message that stays."""
    question: tuple[TranscriptRow, ...]
    """The messages that the turn answered, which are sent again."""
    dropped: tuple[TranscriptRow, ...]
    """All the messages after `last_kept`."""
    after_effect: bool = False
    """Whether the cut follows a tool round that had an effect, and is not at the turn's start."""


def find(tx: Tx, stored: Conversation, turn: Turn, consent: Consent, *, editing: bool) -> Cut:
    """Return the cut: at the turn's start, or after the last round of its answer that had an effect."""
    session_id, first_reply = stored.session.id, (turn.outcome.message_range or (0, 0))[0]
    lowest = turn.outcome.start.number if turn.outcome.start else 0
    earlier = transcript.backwards(tx, session_id, first_reply)
    own = takewhile(
        lambda row: row.turn_id == turn.id and row.number > lowest and not is_result(row), earlier
    )
    question = tuple(own)[::-1]
    rows = transcript.page(tx, session_id, first_reply - 1, stored.state.last_message_number)
    if not (rows and rows[0].number == first_reply and rows[0].turn_id == turn.id):
        raise NotInHistory

    answer = len(list(takewhile(is_answer, rows)))
    _check_later(rows[answer:], consent, editing=editing)
    served = {tool.name for tool in stored.tools if tool.source != CLIENT}
    effects = [] if consent.effects else list(effects_in(rows, stored.state, served))
    if not effects:
        return Cut((question or rows)[0].number - 1, question, (*question, *rows))
    place, call, _ = effects[-1]
    if editing or place >= answer:
        detail = (
            f"The tool {call.name} has run since that message, and this would remove it from the history."
        )
        raise Conflict(
            "turn_has_effects", f"{detail} Send a new message, or discard_effects with an API key."
        )
    end = end_of_round(rows, place)
    return Cut(rows[end].number, (), tuple(rows[end + 1 :]), after_effect=True)


def end_of_round(rows: Sequence[TranscriptRow], place: int) -> int:
    """Return the index of the last result in the round that has the row at `place`."""
    return place + len(list(takewhile(is_result, rows[place + 1 :])))


def is_result(row: TranscriptRow) -> bool:
    return row.message.role is Role.TOOL


def is_answer(row: TranscriptRow) -> bool:
    """Return whether the row is part of an answer. A turn of only tool results goes on with an answer."""
    return is_result(row) or (row.message.role is Role.ASSISTANT and row.turn_id is not None)


def _check_later(later: Sequence[TranscriptRow], consent: Consent, *, editing: bool) -> None:
    if not consent.added and any(row.turn_id is None and not is_result(row) for row in later):
        raise Conflict("staff_message", "This would remove a message that staff added. Send a new message.")
    if later and not (editing or consent.later):
        raise LaterTurns
