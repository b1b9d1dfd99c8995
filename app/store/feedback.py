"""Lists the turns that have a score, with what was asked and answered."""

from typing import Any

import msgspec
from sqlmodel import col, desc, select, tuple_

from app.store import transcript
from app.store.orm import as_value
from app.store.tables import SessionRow, TurnRow
from app.store.tx import Row, Tx
from app.values import pages
from app.values.messages import Text
from app.values.turns import BETWEEN_REPLIES, FeedbackQuery, Outcome, ScoredTurn, TurnInput

_COLUMNS: tuple[Any, ...] = (
    col(TurnRow.id).label("turn_id"),
    col(SessionRow.user_id).label("user"),
    *TurnRow.columns("session_id", "status", "version", "score", "comment", "created_at", "outcome", "input"),
    *SessionRow.columns("tenant", "profile"),
)


def page(tx: Tx, tenant: str | None, query: FeedbackQuery, after: str | None, limit: int) -> list[ScoredTurn]:
    """Return a page, newest turn first, after the turn whose `cursor` is given. Long texts end it early."""
    place, score = TurnRow.columns("id", "session_id"), col(TurnRow.score)
    # Adding "" keeps SQLite on the index of scored turns, and from reading every session's turns.
    owner, profile = (each + "" if tx.sqlite else each for each in SessionRow.columns("tenant", "profile"))
    scored = (
        select(*_COLUMNS)
        .where(SessionRow.id == TurnRow.session_id, score.is_not(None))
        .where(tenant is None or owner == tenant)
        .where(query.profile is None or profile == query.profile)
        .where(query.version is None or TurnRow.version == query.version)
        .where(query.max_score is None or score <= query.max_score)
        .where(after is None or tuple_(*place) < after.partition(".")[::2])
    )
    found, size = [], 0
    for row in tx.orm.rows(scored.order_by(*map(desc, place)).limit(limit)):
        found.append(turn := _from_row(tx, row))
        if size >= pages.PAGE_CHARACTERS:
            return pages.EndedEarly(found)
        size += len(turn.input) + len(turn.reply)
    return found


def _from_row(tx: Tx, row: Row) -> ScoredTurn:
    session_id, said = row["session_id"], msgspec.json.decode(row["outcome"], type=Outcome).message_range
    if said is None:  # the input of an unanswered turn never joined the transcript
        parts = msgspec.json.decode(row["input"] or "{}", type=TurnInput).parts
        texts = {"input": "\n\n".join(part.text for part in parts if isinstance(part, Text)), "reply": ""}
    else:
        reply = BETWEEN_REPLIES.join(transcript.replies(tx, session_id, *said))
        texts = {"input": transcript.question_before(tx, session_id, said[0]), "reply": reply}
    return as_value(row | texts, ScoredTurn)
