"""Finds the session and the newest turns of a chat that a page has named."""

import msgspec
from sqlmodel import col, func, select, update

from app.store.tables import SessionRow, TurnRow
from app.store.tx import Tx
from app.values.page_chats import ChatName, Ending
from app.values.turns import Status, TurnError


def find(tx: Tx, name: ChatName) -> tuple[str, str | None] | None:
    """Return the id of the chat's session, open or ended, and the turn that a page awaits."""
    query = select(SessionRow.id, SessionRow.awaited_turn).filter_by(
        tenant=name.tenant, profile=name.profile, chat_id=name.id, user_id=name.user
    )
    return next(((session_id, awaited) for session_id, awaited in tx.orm.all(query)), None)


def set_awaited(tx: Tx, session_id: str, turn_id: str | None) -> None:
    tx.orm.run(update(SessionRow).filter_by(id=session_id).values(awaited_turn=turn_id))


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
