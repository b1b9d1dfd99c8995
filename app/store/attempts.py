"""Records the turns of `/v1` in which a server's tool may have run, each with a digest of its request."""

from msgspec.structs import asdict
from sqlmodel import delete

from app.store import sessions
from app.store.history_index import OWNED, Owner
from app.store.orm import as_value
from app.store.tables import AttemptRow
from app.store.tx import Tx
from app.values.base import Value

_MOST = 100
_SELECT = """SELECT attempts.session_id, turn_id, digest FROM attempts
    JOIN turns ON turns.session_id = attempts.session_id AND turns.id = turn_id"""
_NOT_IDLE = "(checkpoint IS NOT NULL OR turns.status IN ('queued', 'running'))"
"""A turn that ended with nothing stored has run no tool."""


class Attempt(Value):
    session_id: str
    turn_id: str
    digest: str


def add(tx: Tx, attempt: Attempt) -> None:
    if sessions.lock(tx, attempt.session_id) is not None:
        tx.orm.run(tx.orm.insert(AttemptRow).values(asdict(attempt)).on_conflict_do_nothing())


def remove(tx: Tx, session_id: str, turn_id: str) -> None:
    tx.orm.run(delete(AttemptRow).filter_by(session_id=session_id, turn_id=turn_id))


def of_chat(tx: Tx, chat: str, after: str, digest: str) -> list[Attempt]:
    """Return the chat's latest attempts after the turn `after`, newest first.

    Where there are too many, those with this digest are kept in preference to the others.
    """
    rows = tx.all(
        f"""{_SELECT} WHERE turn_id > :after AND {_NOT_IDLE} AND attempts.session_id IN (
                SELECT session_id FROM chats WHERE chat = :chat UNION SELECT :chat)
            ORDER BY digest = :digest DESC, turn_id DESC LIMIT {_MOST}""",
        chat=chat,
        after=after,
        digest=digest,
    )
    return sorted((as_value(row, Attempt) for row in rows), key=lambda each: each.turn_id, reverse=True)


def of_request(tx: Tx, owner: Owner, digest: str, since: float) -> list[Attempt]:
    """Return the owner's latest attempts with this digest, in any chat, newest first."""
    rows = tx.all(
        f"""{_SELECT} JOIN sessions ON sessions.id = attempts.session_id
            WHERE digest = :digest AND turns.created_at > :since AND {_NOT_IDLE} AND {OWNED}
            ORDER BY turn_id DESC LIMIT {_MOST}""",
        digest=digest,
        since=since,
        **owner.columns,
    )
    return [as_value(row, Attempt) for row in rows]
