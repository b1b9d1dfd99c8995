"""Which sessions are branches of one chat on `/v1`.

A chat is known by the id of its first session, or by a digest of its name. That outlasts any of its sessions.
A session that has no row here is a chat of its own.
"""

from app.store.tx import Tx


def add(tx: Tx, chat: str, session_id: str) -> None:
    tx.run("INSERT INTO chats (session_id, chat) VALUES (:id, :chat)", id=session_id, chat=chat)


def of_session(tx: Tx, session_id: str) -> str:
    return str(tx.value("SELECT chat FROM chats WHERE session_id = :id", id=session_id) or session_id)


def session_ids(tx: Tx, chat: str, tenant: str | None, limit: int) -> list[str]:
    """The chat's sessions, starting with the one that was answered last."""
    sql = """SELECT sessions.id
             FROM (SELECT session_id FROM chats WHERE chat = :chat UNION SELECT :chat) AS branches
             CROSS JOIN sessions WHERE sessions.id = session_id AND :tenant IN ('', tenant)
             ORDER BY updated_at DESC, sessions.id DESC LIMIT :limit"""
    return tx.values(sql, chat=chat, tenant=tenant or "", limit=limit)
