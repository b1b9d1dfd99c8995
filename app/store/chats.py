"""Records which sessions are branches of one chat on `/v1`.

A chat is known by the id of its first session, or by a digest of its name. That outlasts any of its sessions.
A session that has no row here is a chat of its own.
"""

from sqlmodel import col, desc, literal, select

from app.store.tables import ChatRow, SessionRow
from app.store.tx import Tx


def add(tx: Tx, chat: str, session_id: str) -> None:
    tx.run("INSERT INTO chats (session_id, chat) VALUES (:id, :chat)", id=session_id, chat=chat)


def of_session(tx: Tx, session_id: str) -> str:
    return str(tx.value("SELECT chat FROM chats WHERE session_id = :id", id=session_id) or session_id)


def session_ids(tx: Tx, chat: str, tenant: str | None, limit: int) -> list[str]:
    """Return the chat's sessions, starting with the one that was answered last."""
    branches = select(ChatRow.session_id).filter_by(chat=chat).union(select(literal(chat)))
    query = select(SessionRow.id).where(col(SessionRow.id).in_(branches))
    if tenant:  # as an expression, or SQLite would walk all the tenant's sessions
        query = query.where(SessionRow.tenant + "" == tenant)
    return tx.orm.all(query.order_by(*map(desc, SessionRow.columns("updated_at", "id"))).limit(limit))
