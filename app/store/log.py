"""A session's log: the fragments that the provider received, by generation, append-only."""

from collections.abc import Sequence

from app.store.tx import Tx
from app.values.messages import Entry, Role

_ROLES = {role.value: role for role in Role}


def append(tx: Tx, session_id: str, generation: int, start: int, entries: Sequence[Entry]) -> None:
    tx.run_many(
        """INSERT INTO entries (session_id, generation, position, role, tokens, fragment)
           VALUES (:session_id, :generation, :position, :role, :tokens, :fragment)""",
        [
            {
                "session_id": session_id,
                "generation": generation,
                "position": position,
                "role": entry.role.value,
                "tokens": entry.tokens,
                "fragment": entry.fragment,
            }
            for position, entry in enumerate(entries, start)
        ],
    )


def read(tx: Tx, session_id: str, generation: int, length: int) -> tuple[Entry, ...]:
    rows = tx.all(
        """SELECT role, fragment, tokens FROM entries
           WHERE session_id = :session_id AND generation = :generation AND position < :length
           ORDER BY position""",
        session_id=session_id,
        generation=generation,
        length=length,
    )
    return tuple([Entry(_ROLES[row["role"]], row["fragment"], row["tokens"]) for row in rows])
