"""The index from a chat client's copy of a history to the turn at which it ends.

A mark stands for a whole history, and lasts. A hint stands for less, and lasts until its session's next turn.
"""

import msgspec

from app.store.tx import Row, Tx
from app.values.base import Value

_COLUMNS = "digest, session_id, turn_id, instructions, replayed, wording, extras"
_MOST = 8
OWNED = "sessions.tenant = :tenant AND sessions.profile = :profile AND COALESCE(user_id, '') = :user"


class Owner(Value):
    """An imported mark can have any digest, so each lookup says whose sessions it is among."""

    tenant: str
    user: str | None
    profile: str

    @property
    def columns(self) -> dict[str, str]:
        return {"tenant": self.tenant, "user": self.user or "", "profile": self.profile}


class Hint(Value):
    session_id: str
    turn_id: str


class HistoryIndexEntry(Value):
    digest: str
    session_id: str
    turn_id: str
    instructions: str
    """A digest of the system prompt that the client sent with that turn."""
    replayed: bool = False
    """Whether the client keeps the history itself, so that a lone message from it is a new start."""
    wording: str = ""
    """Only the first release wrote this, and its `extras` mean something else."""
    extras: str = ""
    """A digest of what the history holds beyond `digest`. Empty if nothing."""

    @property
    def is_from_first_release(self) -> bool:
        return bool(self.wording)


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


def find(
    tx: Tx, owner: Owner, digests: list[str], lineage: str = "", *, first: str = ""
) -> list[HistoryIndexEntry]:
    """A few of the marks with these digests: that of the session `first`, and then the newest."""
    rows = tx.all(
        f"""SELECT {_COLUMNS} FROM marks CROSS JOIN sessions
            WHERE digest IN :digests AND sessions.id = session_id AND {OWNED} AND :lineage IN ('', lineage)
            ORDER BY session_id = :first DESC, turn_id DESC, session_id DESC LIMIT {_MOST}""",
        digests=digests,
        lineage=lineage,
        first=first,
        **owner.columns,
    )
    return list(map(_from_row, rows))


def of_one_lineage(tx: Tx, owner: Owner, digests: list[str]) -> bool:
    sql = f"""SELECT DISTINCT lineage FROM marks CROSS JOIN sessions
              WHERE digest IN :digests AND sessions.id = session_id AND {OWNED} LIMIT 2"""
    return len(tx.all(sql, digests=digests, **owner.columns)) == 1


def known(tx: Tx, digests: list[str], lineage: str = "") -> set[str]:
    sql = """SELECT DISTINCT digest FROM marks CROSS JOIN sessions
             WHERE digest IN :digests AND sessions.id = session_id AND :lineage IN ('', lineage)"""
    return set(tx.values(sql, digests=digests, lineage=lineage))


def put_hints(tx: Tx, hint: Hint, digests: list[str]) -> None:
    """In place of the session's earlier ones."""
    tx.run("DELETE FROM hints WHERE session_id = :id", id=hint.session_id)
    tx.run_many(
        "INSERT INTO hints (digest, session_id, turn_id) VALUES (:digest, :session_id, :turn_id)",
        [{"digest": digest, **msgspec.structs.asdict(hint)} for digest in set(digests)],
    )


def has_hint(tx: Tx, session_id: str, digest: str) -> bool:
    sql = "SELECT 1 FROM hints WHERE session_id = :id AND digest = :digest"
    return tx.value(sql, id=session_id, digest=digest) is not None


def hinted(tx: Tx, owner: Owner, digest: str) -> dict[str, Hint]:
    """The newest hint with this digest in each of two lineages at most, newest first."""
    rows = tx.all(
        f"""SELECT lineage, session_id, turn_id FROM hints CROSS JOIN sessions
            WHERE digest = :digest AND sessions.id = session_id AND {OWNED} AND turn_id IN (
                SELECT MAX(turn_id) FROM hints JOIN sessions ON sessions.id = session_id
                WHERE digest = :digest GROUP BY lineage)
            ORDER BY turn_id DESC LIMIT 2""",
        digest=digest,
        **owner.columns,
    )
    return {row["lineage"]: Hint(row["session_id"], row["turn_id"]) for row in rows}


def of_turn(tx: Tx, session_id: str, turn_id: str) -> list[HistoryIndexEntry]:
    """The history's mark, and the one for the chat's name if that turn moved it."""
    sql = f"""SELECT {_COLUMNS} FROM marks WHERE session_id = :session_id AND turn_id = :turn_id
              ORDER BY digest LIMIT 2"""
    return list(map(_from_row, tx.all(sql, session_id=session_id, turn_id=turn_id)))
