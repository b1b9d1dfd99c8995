"""Marks: the index from a chat client's copy of a history to the turn at which it ends."""

import msgspec

from app.store.tx import Row, Tx
from app.values.base import Value

_COLUMNS = "digest, session_id, turn_id, instructions, replayed"


class Mark(Value):
    digest: str
    session_id: str
    turn_id: str
    instructions: str
    """A digest of the system prompt that the client sent with that turn."""
    replayed: bool = False
    """Whether the client sent the session's earlier replies with it."""


def _from_row(row: Row) -> Mark:
    digest, session_id, turn_id, instructions, replayed = row
    return Mark(digest, session_id, turn_id, instructions, bool(replayed))


def put(tx: Tx, mark: Mark) -> None:
    tx.run(
        f"""INSERT INTO marks ({_COLUMNS}) VALUES (:digest, :session_id, :turn_id, :instructions, :replayed)
            ON CONFLICT (digest, session_id) DO UPDATE
            SET turn_id = :turn_id, instructions = :instructions, replayed = :replayed""",
        **msgspec.structs.asdict(mark) | {"replayed": int(mark.replayed)},
    )


def move(tx: Tx, mark: Mark) -> None:
    """Make this the only mark with its digest."""
    tx.run("DELETE FROM marks WHERE digest = :digest", digest=mark.digest)
    put(tx, mark)


def find(tx: Tx, digest: str, limit: int, *, session_id: str = "", instructions: str = "") -> list[Mark]:
    """Those of that session first, then those with these instructions, then the newest."""
    rows = tx.all(
        f"""SELECT {_COLUMNS} FROM marks WHERE digest = :digest
            ORDER BY session_id = :session_id DESC, instructions = :instructions DESC, turn_id DESC,
                session_id DESC
            LIMIT :limit""",
        digest=digest,
        session_id=session_id,
        instructions=instructions,
        limit=limit,
    )
    return list(map(_from_row, rows))


def known(tx: Tx, digests: list[str]) -> set[str]:
    rows = tx.all("SELECT DISTINCT digest FROM marks WHERE digest IN :digests", digests=digests)
    return {digest for (digest,) in rows}


def of_turn(tx: Tx, session_id: str, turn_id: str) -> Mark | None:
    sql = f"SELECT {_COLUMNS} FROM marks WHERE session_id = :session_id AND turn_id = :turn_id LIMIT 1"
    row = tx.one(sql, session_id=session_id, turn_id=turn_id)
    return None if row is None else _from_row(row)
