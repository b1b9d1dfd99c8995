"""A session's queue and lease. Expiry is judged by the database's clock, never a replica's."""

from collections.abc import Callable
from functools import cache

from sqlalchemy import Select, Update, bindparam
from sqlmodel import col, delete, select, tuple_, update

from app.errors import NotFound
from app.store import profiles, sessions
from app.store.orm import NOW, Query, among
from app.store.tables import HoldRow
from app.store.tx import Row, Tx
from app.values.base import Value
from app.values.epochs import Head
from app.values.messages import Entry
from app.values.sessions import Session

_WITH_EXPIRED = select(HoldRow.session_id).where(col(HoldRow.expires_at) < NOW).distinct()
"""Built once, since every replica polls with it."""


class SessionSnapshot(Value):
    """A session with all that a turn has to check, read in one statement."""

    session: Session
    fence: int
    tickets: int
    newest_epoch: int
    head: Head
    tail: Callable[[], tuple[Entry, ...]] = tuple
    """Returns the end of the log, if the claim brought what this replica's cache lacks."""


_HEAD = ", ".join(
    f"(SELECT {column} FROM profiles WHERE name = sessions.profile) AS {column}"
    for column in profiles.HEAD_COLUMNS
)
SNAPSHOT_COLUMNS = f"""{sessions.COLUMNS}, fence, tickets,
    (SELECT max(number) FROM epochs WHERE scope = '/' || sessions.profile) AS profile_epoch,
    (SELECT max(number) FROM epochs WHERE scope = sessions.id) AS session_epoch,
    {_HEAD}"""


def snapshot_from(row: Row | None, session_id: str) -> SessionSnapshot:
    if row is None:
        raise NotFound("session", session_id)
    newest_epoch = max(row["profile_epoch"] or 0, row["session_epoch"] or 0)
    return SessionSnapshot(
        sessions.from_row(row), row["fence"], row["tickets"], newest_epoch, profiles.head_from(row)
    )


def snapshot(tx: Tx, session_id: str, tenant: str | None = None) -> SessionSnapshot:
    sql = f"SELECT {SNAPSHOT_COLUMNS} FROM sessions WHERE {sessions.BY_ID}"
    return snapshot_from(tx.one(sql, id=session_id, tenant=tenant), session_id)


def take_ticket(tx: Tx, session_id: str, tenant: str | None) -> SessionSnapshot:
    """Lock the session and draw its next ticket, which has the lease at once if nobody else does."""
    row = tx.one(
        f"""UPDATE sessions SET tickets = tickets + 1,
                fence = CASE fence WHEN 0 THEN tickets + 1 ELSE fence END
            WHERE {sessions.BY_ID} RETURNING {SNAPSHOT_COLUMNS}""",
        id=session_id,
        tenant=tenant,
    )
    return snapshot_from(row, session_id)


def insert(tx: Tx, session_id: str, ticket: int, hold_id: str, seconds: float) -> None:
    tx.run(
        """INSERT INTO holds (session_id, ticket, id, expires_at)
           VALUES (:session_id, :ticket, :id, NOW() + :seconds)""",
        session_id=session_id,
        ticket=ticket,
        id=hold_id,
        seconds=seconds,
    )


def ahead(tx: Tx, session_id: str, ticket: int) -> list[str]:
    return tx.orm.all(select(HoldRow.id).where(HoldRow.session_id == session_id, HoldRow.ticket < ticket))


def is_awaited(tx: Tx, session_id: str, ticket: int) -> bool:
    """Return whether any request waits behind this ticket."""
    behind = select(HoldRow.id).where(HoldRow.session_id == session_id, HoldRow.ticket > ticket)
    return tx.orm.first(behind.limit(1)) is not None


def release(tx: Tx, session_id: str, ticket: int) -> None:
    """Remove a ticket and give the lease to the next. The session's row must be locked."""
    tx.run("DELETE FROM holds WHERE session_id = :id AND ticket = :ticket", id=session_id, ticket=ticket)
    _pass_lease(tx, session_id)


def remove_expired(tx: Tx, session_id: str) -> list[str]:
    """Remove the expired tickets and return their holds' ids. The session's row must be locked."""
    overdue = delete(HoldRow).filter_by(session_id=session_id).where(HoldRow.expires_at < NOW)
    expired = tx.orm.values(overdue.returning(col(HoldRow.id)))
    _pass_lease(tx, session_id)
    return expired


def _pass_lease(tx: Tx, session_id: str) -> None:
    tx.run(
        """UPDATE sessions SET fence = COALESCE((SELECT min(ticket) FROM holds WHERE session_id = :id), 0)
           WHERE id = :id""",
        id=session_id,
    )


def sessions_with_expired(tx: Tx) -> list[str]:
    return tx.orm.values(_WITH_EXPIRED)


def renew(tx: Tx, hold_ids: list[str], seconds: float) -> None:
    """Extend these holds. A locked one is skipped until the next heartbeat, so it delays no other."""
    tx.orm.run(_renewal(tx.sqlite), {"ids": hold_ids, "seconds": seconds})


def asked_to_stop(tx: Tx, hold_ids: list[str]) -> dict[str, bool]:
    """Return whether each hold was cancelled, leaving out those that no longer exist."""
    return {row["id"]: bool(row["cancelled"]) for row in tx.orm.rows(_of_holds(tx.sqlite), {"ids": hold_ids})}


def cancel(tx: Tx, session_id: str, hold_ids: list[str]) -> None:
    holds = update(HoldRow).filter_by(session_id=session_id).where(tx.orm.among(HoldRow.id, hold_ids))
    tx.orm.run(holds.values(cancelled=1))


@cache  # every heartbeat runs this statement and the next
def _renewal(sqlite: bool) -> Update:
    key = HoldRow.columns("session_id", "ticket")
    free = select(*key).where(among(HoldRow.id, sqlite, "ids")).with_for_update(skip_locked=True)
    return update(HoldRow).where(tuple_(*key).in_(free)).values(expires_at=NOW + bindparam("seconds"))


@cache
def _of_holds(sqlite: bool) -> Query:
    return Select(*HoldRow.columns("id", "cancelled")).where(among(HoldRow.id, sqlite, "ids"))
