"""Finds a chat's session and newest turns, and keeps what a page needs after a reload."""

import msgspec
from msgspec.structs import asdict
from sqlalchemy import bindparam
from sqlmodel import col, func, select, update

from app.store.tables import SessionRow, TurnRow
from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.page_chats import ChatEntry, ChatName, EarlyAnswers, Ending
from app.values.turns import Status, TurnError

# These are built once, since every message that a page sends runs them.
_NAMED = select(SessionRow.id, SessionRow.resumes_due, SessionRow.early_answers).filter_by(
    tenant=bindparam("tenant"), profile=bindparam("profile"), chat_id=bindparam("id")
)
_OF_A_USER, _OF_NO_USER = _NAMED.filter_by(user_id=bindparam("user")), _NAMED.filter_by(user_id=None)
_IN_SESSION = col(TurnRow.session_id) == bindparam("session")
_NEWEST = select(func.max(TurnRow.ticket)).where(_IN_SESSION).correlate(None).scalar_subquery()
_LATEST = (
    select(TurnRow.id, TurnRow.request_digest)
    .where(_IN_SESSION, col(TurnRow.status).in_(["queued", "running"]) | (TurnRow.ticket == _NEWEST))
    .order_by(col(TurnRow.ticket))
)


def find(tx: Tx, name: ChatName) -> ChatEntry | None:
    """Find the chat's session, whether it is open or has ended."""
    query = _OF_NO_USER if name.user is None else _OF_A_USER
    for row in tx.orm.rows(query, asdict(name)):
        early = row["early_answers"] and msgspec.json.decode(row["early_answers"], type=EarlyAnswers)
        return ChatEntry(row["id"], row["resumes_due"], early or None)
    return None


def add_resumes_due(tx: Tx, session_id: str, change: int) -> None:
    """Change the count in one statement, since tabs load at the same time. It never falls below 0."""
    due = col(SessionRow.resumes_due) + change
    tx.orm.run(update(SessionRow).filter_by(id=session_id).where(due >= 0).values(resumes_due=due))


def set_early_answers(tx: Tx, session_id: str, early: EarlyAnswers) -> None:
    tx.orm.run(update(SessionRow).filter_by(id=session_id).values(early_answers=dumps_text(early)))


def latest_turns(tx: Tx, session_id: str) -> dict[str, str | None]:
    """Return the unfinished turns and the newest one, in order: each id with the digest of its request."""
    return {row["id"]: row["request_digest"] for row in tx.orm.rows(_LATEST, {"session": session_id})}


def endings(tx: Tx, session_id: str) -> dict[str, Ending]:
    query = select(TurnRow.id, TurnRow.status, TurnRow.error, TurnRow.score).filter_by(session_id=session_id)
    return {
        turn_id: Ending(Status(status), msgspec.json.decode(error, type=TurnError) if error else None, score)
        for turn_id, status, error, score in tx.orm.all(query)
    }
