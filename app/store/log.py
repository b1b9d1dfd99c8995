"""A session's log: the fragments that the provider received, by generation, append-only."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from sqlmodel import select

from app.store.sharing import lists, pieces
from app.store.sharing.spans import ENTRIES
from app.store.sharing.trees import digest_of_entry
from app.store.tables import EntryRow
from app.store.tx import Result, Row, Tx
from app.values.messages import Entry, Role

_ROLES = {role.value: role for role in Role}
_DELIMITERS = (b'"', b"<document", b"</document>")
"""The bytes around a JSON string and around a text file. They decide only how well rows share pieces."""
_STRIDE, _OVERLAP = pieces.LEAST_BYTES // 2, max(map(len, _DELIMITERS))
_SHARED = select(*EntryRow.columns("position", *ENTRIES.columns))


def append(tx: Tx, session_id: str, generation: int, start: int, entries: Sequence[Entry]) -> None:
    lists.append(tx, session_id, generation, _as_rows(entries, start))


def write(tx: Tx, session_id: str, generation: int, entries: Sequence[Entry], start: int = 0) -> None:
    """Fill a new generation. Entries that the session's tenant has already are stored as references."""
    lists.write(tx, session_id, generation, _as_rows(entries, start))


def copy(tx: Tx, source: str, target: str, generation: int, length: int) -> bool:
    """Start a generation with references to the first entries of another session's. False if that is gone."""
    return lists.copy(tx, source, target, generation, length) == length


def read(tx: Tx, session_id: str, generation: int, length: int, start: int = 0) -> tuple[Entry, ...]:
    rows = _own_rows(tx, session_id, generation, length, start).rows()
    if len(rows) < length - start:
        spans = lists.referred(tx, session_id, generation, start, length)
        rows += lists.rows_of(tx, ENTRIES, spans, _SHARED)
    return _as_entries(pieces.put_back(tx, rows, "fragment"))


def tail(
    tx: Tx, session_id: str, generation: int, length: int, start: int
) -> Callable[[], tuple[Entry, ...]]:
    """Ask for what `read` returns, at no round trip of its own. Call the result after the commit.

    It is empty if any entry is stored as a reference or in pieces, since those need further queries.
    """
    found = _own_rows(tx, session_id, generation, length, start)

    def entries() -> tuple[Entry, ...]:
        whole = [row for row in found.rows() if not row["pieces"]]
        return _as_entries(whole) if len(whole) == length - start else ()

    return entries


def _own_rows(tx: Tx, session_id: str, generation: int, length: int, start: int) -> Result:
    return tx.run(
        """SELECT position, role, fragment, tokens, pieces FROM entries
           WHERE session_id = :session_id AND generation = :generation
               AND position >= :start AND position < :length""",
        session_id=session_id,
        generation=generation,
        start=start,
        length=length,
    )


def _as_entries(rows: list[Row]) -> tuple[Entry, ...]:
    rows.sort(key=itemgetter("position"))
    return tuple([Entry(_ROLES[row["role"]], row["fragment"], row["tokens"]) for row in rows])


def _as_rows(entries: Sequence[Entry], start: int) -> list[Row]:
    return [
        {
            "position": position,
            "role": entry.role.value,
            "tokens": entry.tokens,
            "fragment": entry.fragment,
            "digest": digest_of_entry(entry),
            "long": _long_stretches(entry.fragment),
            "pieces": None,
        }
        for position, entry in enumerate(entries, start)
    ]


def _long_stretches(fragment: bytes) -> list[range]:
    """Return the ranges between two delimiters that are far apart: long strings and files."""
    if len(fragment) < pieces.LEAST_BYTES:
        return []
    stretches, start = [], 0
    for at in range(0, len(fragment), _STRIDE):
        # Its first byte is there only to show whether the second is escaped.
        window = fragment[at : at + _STRIDE + _OVERLAP].replace(b'\\"', b"  ")
        delimiters = _DELIMITERS if b"document" in window else _DELIMITERS[:1]  # one search in place of two
        if firsts := [found for delimiter in delimiters if (found := window.find(delimiter, 1)) > 0]:
            stretches.append(range(start, at + min(firsts)))
            start = at + max(window.rfind(delimiter, 1) for delimiter in delimiters)
    return [each for each in (*stretches, range(start, len(fragment))) if len(each) >= pieces.LEAST_BYTES]
