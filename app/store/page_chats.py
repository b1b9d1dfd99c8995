"""Finds a chat's session and newest turns, and keeps what a page needs after a reload."""

import msgspec
from sqlmodel import col, func, select, update

from app.store.tables import SessionRow, TurnRow
from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.page_chats import ChatEntry, ChatName, EarlyAnswers, Ending
from app.values.turns import Status, TurnError


def find(tx: Tx, name: ChatName) -> ChatEntry | None:
    """Find the chat's session, whether it is open or has ended."""
    query = select(SessionRow.id, SessionRow.resumes_due, SessionRow.early_answers).filter_by(
        tenant=name.tenant, profile=name.profile, chat_id=name.id, user_id=name.user
    )
    for session_id, due, early in tx.orm.all(query):
        return ChatEntry(session_id, due, msgspec.json.decode(early, type=EarlyAnswers) if early else None)
    return None


def add_resumes_due(tx: Tx, session_id: str, change: int) -> None:
    """Change the count in one statement, since tabs load at the same time. It never falls below 0."""
    due = col(SessionRow.resumes_due) + change
    tx.orm.run(update(SessionRow).filter_by(id=session_id).where(due >= 0).values(resumes_due=due))


def set_early_answers(tx: Tx, session_id: str, early: EarlyAnswers) -> None:
    tx.orm.run(update(SessionRow).filter_by(id=session_id).values(early_answers=dumps_text(early)))


def latest_turns(tx: Tx, session_id: str) -> dict[str, str | None]:
    """Return the unfinished turns and the newest one, in order: each id with the digest of its request."""
    newest = select(func.max(TurnRow.ticket)).filter_by(session_id=session_id).correlate(None)
    wanted = col(TurnRow.status).in_(["queued", "running"]) | (TurnRow.ticket == newest.scalar_subquery())
    query = select(TurnRow.id, TurnRow.request_digest).filter_by(session_id=session_id).where(wanted)
    return dict(tx.orm.all(query.order_by(col(TurnRow.ticket))))


def endings(tx: Tx, session_id: str) -> dict[str, Ending]:
    query = select(TurnRow.id, TurnRow.status, TurnRow.error, TurnRow.score).filter_by(session_id=session_id)
    return {
        turn_id: Ending(Status(status), msgspec.json.decode(error, type=TurnError) if error else None, score)
        for turn_id, status, error, score in tx.orm.all(query)
    }
