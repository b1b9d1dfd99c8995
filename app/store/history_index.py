"""Marks: the index from a chat client's copy of a history to the turn at which it ends."""

import msgspec

from app.store.tx import Row, Tx, matching
from app.values.base import Value

_COLUMNS = "digest, session_id, turn_id, instructions, replayed, wording, extras"


class HistoryIndexEntry(Value):
    digest: str
    session_id: str
    turn_id: str
    instructions: str
    """A digest of the system prompt that the client sent with that turn."""
    replayed: bool = False
    """Whether the client keeps the history itself, so that a lone message from it is a new start."""
    wording: str = ""
    """A digest of that system prompt without its times and dates."""
    extras: str = ""
    """A digest of whatever else the model was told outside the history. Empty if nothing."""


def _from_row(row: Row) -> HistoryIndexEntry:
    return HistoryIndexEntry(**row).replace(replayed=bool(row["replayed"]))


def put(tx: Tx, entry: HistoryIndexEntry) -> None:
    tx.run(
        f"""INSERT INTO marks ({_COLUMNS})
            VALUES (:digest, :session_id, :turn_id, :instructions, :replayed, :wording, :extras)
            ON CONFLICT (digest, session_id) DO UPDATE SET turn_id = :turn_id,
                instructions = :instructions, replayed = :replayed, wording = :wording, extras = :extras""",
        **msgspec.structs.asdict(entry) | {"replayed": int(entry.replayed)},
    )


def move(tx: Tx, entry: HistoryIndexEntry) -> None:
    """Make this the only mark with its digest."""
    tx.run("DELETE FROM marks WHERE digest = :digest", digest=entry.digest)
    put(tx, entry)


def find(tx: Tx, digest: str, limit: int, *, session_id: str = "") -> list[HistoryIndexEntry]:
    """That session's first, then the newest."""
    rows = tx.all(
        f"""SELECT {_COLUMNS} FROM marks WHERE digest = :digest
            ORDER BY session_id = :session_id DESC, turn_id DESC, session_id DESC LIMIT :limit""",
        digest=digest,
        session_id=session_id,
        limit=limit,
    )
    return list(map(_from_row, rows))


def find_told(tx: Tx, digest: str, limit: int, **told: str) -> list[HistoryIndexEntry]:
    """The newest of those whose model was told this. `told` are columns."""
    sql = f"""SELECT {_COLUMNS} FROM marks WHERE {matching(digest=digest, **told)}
              ORDER BY turn_id DESC, session_id DESC LIMIT :limit"""
    return list(map(_from_row, tx.all(sql, digest=digest, limit=limit, **told)))


def of_one_lineage(tx: Tx, digest: str) -> bool:
    sql = """SELECT DISTINCT lineage FROM marks JOIN sessions ON sessions.id = marks.session_id
             WHERE marks.digest = :digest LIMIT 2"""
    return len(tx.all(sql, digest=digest)) == 1


def known(tx: Tx, digests: list[str]) -> set[str]:
    return set(tx.values("SELECT DISTINCT digest FROM marks WHERE digest IN :digests", digests=digests))


def of_turn(tx: Tx, session_id: str, turn_id: str) -> list[HistoryIndexEntry]:
    """The history's mark, and the one for the chat's name if that turn moved it."""
    sql = f"""SELECT {_COLUMNS} FROM marks WHERE session_id = :session_id AND turn_id = :turn_id
              ORDER BY digest"""
    return list(map(_from_row, tx.all(sql, session_id=session_id, turn_id=turn_id)))
