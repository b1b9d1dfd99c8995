"""The index that finds a session's turn from a digest of a chat client's history.

An index entry (table `marks`) is keyed by the digest of a whole history, and lasts as long as its session.
A secondary digest (table `hints`) covers less, such as the last reply alone. It finds only a session's
latest turn, since each turn replaces those of the turn before.
"""

import functools

import msgspec
from sqlalchemy import Text, bindparam
from sqlmodel import col, func, select, tuple_

from app.store.orm import Query, among, as_value
from app.store.session_queue import SNAPSHOT_COLUMNS, SessionSnapshot, snapshot_from
from app.store.tables import HistoryIndexRow, SecondaryDigestRow, SessionRow
from app.store.tx import Tx
from app.values.base import Value

_COLUMNS = "digest, session_id, turn_id, instructions, replayed, wording, extras"
_MAX_FOUND = 8
OWNED = "sessions.tenant = :tenant AND sessions.profile = :profile AND COALESCE(user_id, '') = :user"
# As expressions, so that a search goes by the digest and not through all the owner's sessions.
_WHOSE = tuple_(SessionRow.tenant + "", SessionRow.profile + "", func.coalesce(SessionRow.user_id, ""))
_IS_OWNED = tuple_(*(bindparam(name, type_=Text) for name in ("tenant", "profile", "user"))) == _WHOSE


class Owner(Value):
    """Whose sessions a lookup searches. The digest cannot settle that, since an import can hold any."""

    tenant: str
    user: str | None
    profile: str

    @property
    def columns(self) -> dict[str, str]:
        return {"tenant": self.tenant, "user": self.user or "", "profile": self.profile}


class TurnRef(Value):
    session_id: str
    turn_id: str


class HistoryIndexEntry(Value):
    """Says that the history with this digest ends at this turn of this session."""

    digest: str
    session_id: str
    turn_id: str
    instructions: str
    """A digest of the system prompt that the client sent with that turn."""
    replayed: bool = False
    """Whether the client resends its history, so that a request from it without one starts a new chat."""
    wording: str = ""
    """Set only in entries from the first release, whose `extras` cover just the inline system messages."""
    extras: str = ""
    """A digest of the details that `digest` leaves out, such as speakers' names. Empty if there are none."""

    @property
    def is_from_first_release(self) -> bool:
        return bool(self.wording)


def put(tx: Tx, entry: HistoryIndexEntry) -> None:
    tx.run(
        f"""INSERT INTO marks ({_COLUMNS})
            VALUES (:digest, :session_id, :turn_id, :instructions, :replayed, :wording, :extras)
            ON CONFLICT (digest, session_id) DO UPDATE SET turn_id = :turn_id,
                instructions = :instructions, replayed = :replayed, wording = :wording, extras = :extras""",
        **msgspec.structs.asdict(entry) | {"replayed": int(entry.replayed)},
    )


def move(tx: Tx, entry: HistoryIndexEntry) -> None:
    """Store the entry, and delete any other with its digest."""
    tx.run("DELETE FROM marks WHERE digest = :digest", digest=entry.digest)
    put(tx, entry)


def find(
    tx: Tx, owner: Owner, digests: list[str], lineage: str = "", *, first: str = ""
) -> list[HistoryIndexEntry]:
    """Return a few entries with these digests: those of the session `first`, and then the newest."""
    rows = tx.all(
        f"""SELECT {_COLUMNS} FROM marks CROSS JOIN sessions
            WHERE digest IN :digests AND sessions.id = session_id AND {OWNED} AND :lineage IN ('', lineage)
            ORDER BY session_id = :first DESC, turn_id DESC, session_id DESC LIMIT {_MAX_FOUND}""",
        digests=digests,
        lineage=lineage,
        first=first,
        **owner.columns,
    )
    return [as_value(row, HistoryIndexEntry) for row in rows]


def with_sessions(
    tx: Tx, owner: Owner, digests: list[str], limit: int
) -> list[tuple[HistoryIndexEntry, SessionSnapshot]]:
    """Return up to `limit` entries with these digests, each with its session, in no particular order."""
    rows = tx.all(
        f"""SELECT {_COLUMNS}, {SNAPSHOT_COLUMNS} FROM marks CROSS JOIN sessions
            WHERE digest IN :digests AND sessions.id = session_id AND {OWNED} LIMIT {limit}""",
        digests=digests,
        **owner.columns,
    )
    return [(as_value(row, HistoryIndexEntry), snapshot_from(row, row["session_id"])) for row in rows]


def in_one_lineage(tx: Tx, owner: Owner, digests: list[str]) -> bool:
    """Return whether exactly one lineage has entries with these digests."""
    return len(tx.orm.rows(_lineages(tx.sqlite), {"digests": digests, **owner.columns})) == 1


@functools.cache  # building it takes far longer than running it
def _lineages(sqlite: bool) -> Query:
    query = select(SessionRow.lineage).join_from(HistoryIndexRow, SessionRow)
    return query.where(among(HistoryIndexRow.digest, sqlite, "digests"), _IS_OWNED).distinct().limit(2)


def known_digests(tx: Tx, digests: list[str], lineage: str = "") -> set[str]:
    query = select(HistoryIndexRow.digest).where(tx.orm.among(HistoryIndexRow.digest, digests)).distinct()
    in_lineage = select(SessionRow.id).filter_by(id=HistoryIndexRow.session_id, lineage=lineage).exists()
    return set(tx.orm.all(query.where(in_lineage) if lineage else query))


def set_secondary_digests(tx: Tx, turn: TurnRef, digests: list[str]) -> None:
    """Replace the session's secondary digests with these, which lead to `turn`."""
    tx.run("DELETE FROM hints WHERE session_id = :id", id=turn.session_id)
    tx.run_many(
        "INSERT INTO hints (digest, session_id, turn_id) VALUES (:digest, :session_id, :turn_id)",
        [{"digest": digest, **msgspec.structs.asdict(turn)} for digest in set(digests)],
    )


def has_secondary_digest(tx: Tx, session_id: str, digest: str) -> bool:
    return tx.orm.exists(SecondaryDigestRow, session_id=session_id, digest=digest)


def find_by_secondary_digest(tx: Tx, owner: Owner, digest: str) -> dict[str, TurnRef]:
    """Return, by lineage, the newest turn with this secondary digest: two at most, newest first."""
    rows = tx.orm.rows(_by_secondary_digest(), {"digest": digest, **owner.columns})
    return {row["lineage"]: as_value(row, TurnRef) for row in rows}


@functools.cache
def _by_secondary_digest() -> Query:
    having = select(SessionRow.lineage, SecondaryDigestRow.session_id, SecondaryDigestRow.turn_id).join_from(
        SecondaryDigestRow, SessionRow
    )
    having = having.where(SecondaryDigestRow.digest == bindparam("digest"))
    newest = having.with_only_columns(func.max(SecondaryDigestRow.turn_id)).group_by(SessionRow.lineage)
    query = having.where(_IS_OWNED, col(SecondaryDigestRow.turn_id).in_(newest))
    return query.order_by(col(SecondaryDigestRow.turn_id).desc()).limit(2)


def of_turn(tx: Tx, session_id: str, turn_id: str) -> list[HistoryIndexEntry]:
    """Return a turn's entries: one for its history, and one for the chat's name if the turn moved that."""
    sql = f"""SELECT {_COLUMNS} FROM marks WHERE session_id = :session_id AND turn_id = :turn_id
              ORDER BY digest LIMIT 2"""
    return [as_value(row, HistoryIndexEntry) for row in tx.all(sql, session_id=session_id, turn_id=turn_id)]
