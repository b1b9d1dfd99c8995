"""What a fork needs to know of its parent's turns."""

from app.store.tx import Tx


def turn_before(tx: Tx, session_id: str, turn_id: str) -> str | None:
    """The newest turn in the session's present history, other than `turn_id`."""
    row = tx.one(
        """SELECT turn_id FROM messages
           WHERE session_id = :session_id AND rewound = 0 AND turn_id <> :turn_id
           ORDER BY number DESC LIMIT 1""",
        session_id=session_id,
        turn_id=turn_id,
    )
    return None if row is None else str(row[0])
