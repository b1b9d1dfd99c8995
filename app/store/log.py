"""A session's log: the fragments that the provider received, by generation, append-only."""

from collections.abc import Sequence
from operator import itemgetter

from app.store.sharing import lists
from app.store.sharing.spans import ENTRIES
from app.store.sharing.trees import digest_of
from app.store.tx import Row, Tx
from app.values.messages import Entry, Role

_ROLES = {role.value: role for role in Role}


def append(tx: Tx, session_id: str, generation: int, start: int, entries: Sequence[Entry]) -> None:
    lists.append(tx, session_id, generation, _as_rows(entries, start))


def write(tx: Tx, session_id: str, generation: int, entries: Sequence[Entry]) -> None:
    """Start a generation. Entries that the session's tenant has already are stored as references."""
    lists.write(tx, session_id, generation, _as_rows(entries, 0))


def copy(tx: Tx, source: str, target: str, generation: int, length: int) -> bool:
    """Start a generation with references to the first entries of another session's. False if that is gone."""
    return lists.copy(tx, source, target, generation, length) == length


def read(tx: Tx, session_id: str, generation: int, length: int, start: int = 0) -> tuple[Entry, ...]:
    rows = tx.all(
        """SELECT position, role, fragment, tokens FROM entries
           WHERE session_id = :session_id AND generation = :generation
               AND position >= :start AND position < :length""",
        session_id=session_id,
        generation=generation,
        start=start,
        length=length,
    )
    if len(rows) < length - start:
        rows += lists.rows_of(tx, ENTRIES, lists.referred(tx, session_id, generation, start, length))
    rows.sort(key=itemgetter("position"))
    return tuple([Entry(_ROLES[row["role"]], row["fragment"], row["tokens"]) for row in rows])


def _as_rows(entries: Sequence[Entry], start: int) -> list[Row]:
    return [
        {
            "position": position,
            "role": entry.role.value,
            "tokens": entry.tokens,
            "fragment": entry.fragment,
            "digest": digest_of(b"%b %d %b" % (entry.role.encode(), entry.tokens, entry.fragment)),
        }
        for position, entry in enumerate(entries, start)
    ]
