"""Reads and writes sessions."""

from typing import Any

import msgspec
from sqlmodel import col, delete, desc, func, select, tuple_, update

from app.errors import NotFound
from app.store import learning_erasures, unused
from app.store.orm import Query, as_value, given
from app.store.tables import IS_OPEN, JobRow, RelayedRow, SessionRow
from app.store.tx import Row, Tx
from app.values.base import dumps_text
from app.values.calls import Usage
from app.values.epochs import bucket
from app.values.sessions import Session, State

COLUMNS = f"""id, tenant, profile, user_id, key, chat_id, lineage, bucket, parent_id, status, client_metadata,
    created_at, started_at, updated_at, touched_at, revision, state, kind, title, title_state,
    input_tokens, cached_tokens, cache_write_tokens, output_tokens, cost_usd, had_token,
    {learning_erasures.OF_A_SESSION} AS latest_erasure"""
BY_ID = "id = :id AND tenant = COALESCE(:tenant, tenant)"
"""The condition that finds a session by its id, in any tenant if `tenant` is None."""
_SELECT = select(SessionRow, learning_erasures.LATEST.label("latest_erasure"))
_LISTED = _SELECT.where(~unused.IS_UNUSED)
_SIZE = func.length(SessionRow.client_metadata) + func.length(SessionRow.state)

decode_state = msgspec.json.Decoder(State).decode


def from_row(row: Row) -> Session:
    decoded = {"metadata": msgspec.json.decode(row["client_metadata"]), "state": decode_state(row["state"])}
    return as_value(row | decoded | {"user": row["user_id"], "totals": as_value(row, Usage)}, Session)


def _state_columns(state: State) -> dict[str, Any]:
    return {
        "state": dumps_text(state),
        "version": state.version,
        "noted": state.newest_note,
        "epoch": state.epoch,
        "tokens": state.baseline and state.baseline.input_tokens,
    }


def insert(tx: Tx, session: Session) -> bool:
    """Store a new session. Return False if its id, its conversation key or its chat's id is taken."""
    return bool(
        tx.run(
            """INSERT INTO sessions (id, tenant, profile, user_id, key, lineage, bucket, parent_id, status,
                   created_at, started_at, updated_at, touched_at, revision, version, epoch, tokens, state,
                   client_metadata, chat_id, kind, title_state, title, lineage_bucket, noted)
               VALUES (:id, :tenant, :profile, :user, :key, :lineage, :bucket, :parent_id, :status,
                   :created_at, :started_at, :updated_at, :touched_at, :revision, :version, :epoch, :tokens,
                   :state, :metadata, :chat_id, :kind, :title_state, :title, :lineage_bucket, :noted)
               ON CONFLICT DO NOTHING""",
            **msgspec.structs.asdict(session)
            | _state_columns(session.state)
            | {"metadata": dumps_text(session.metadata), "lineage_bucket": bucket(session.lineage)},
        ).count()
    )


def save(tx: Tx, session: Session, fence: int) -> int | None:
    """Store the state and return the count of unread notices, or None if the lease or revision changed."""
    saved = tx.run(
        """UPDATE sessions SET state = :state, version = :version, epoch = :epoch, tokens = :tokens,
               noted = :noted, revision = :revision, updated_at = :updated_at
           WHERE id = :id AND fence = :fence AND revision = :revision - 1 RETURNING unread""",
        id=session.id,
        fence=fence,
        revision=session.revision,
        updated_at=session.updated_at,
        **_state_columns(session.state),
    )
    unread: int | None = tx.assume(0, saved.value)
    return unread


def find(tx: Tx, session_id: str, tenant: str | None) -> Session | None:
    row = tx.one(f"SELECT {COLUMNS} FROM sessions WHERE {BY_ID}", id=session_id, tenant=tenant)
    return None if row is None else from_row(row)


def get(tx: Tx, session_id: str, tenant: str | None) -> Session:
    """Return the session, or raise NotFound, as also for another tenant's session."""
    if (session := find(tx, session_id, tenant)) is None:
        raise NotFound("session", session_id)
    return session


def by_key(tx: Tx, tenant: str, profile: str, key: str) -> Session | None:
    rows = tx.orm.rows(_SELECT.filter_by(tenant=tenant, profile=profile, key=key).where(IS_OPEN))
    return from_row(rows[0]) if rows else None


def newest_first(before: str | None, limit: int, **filters: str | None) -> Query:
    """Select the rows that `from_row` takes. `filters` are columns, and None matches any value."""
    query = _LISTED.filter_by(**given(**filters)).where(before is None or SessionRow.id < before)
    return query.order_by(col(SessionRow.id).desc()).limit(limit)


def page(tx: Tx, before: str | None, limit: int, **filters: str | None) -> list[Session]:
    """Return a page of sessions, newest first. `filters` are columns."""
    return tx.orm.page(newest_first(before, limit, **filters), _SIZE, from_row)


def page_by_activity(
    tx: Tx, before: tuple[float, str] | None, limit: int, **filters: str | None
) -> list[Session]:
    """Return a page, latest `updated_at` first. It needs a sort: an index would slow every turn."""
    place = SessionRow.columns("updated_at", "id")
    query = _LISTED.filter_by(**given(**filters)).where(before is None or tuple_(*place) < before)
    return tx.orm.page(query.order_by(*map(desc, place)).limit(limit), _SIZE, from_row)


def set_labels(tx: Tx, session: Session) -> None:
    metadata = dumps_text(session.metadata)
    _set(tx, session.id, title=session.title, title_state=session.title_state, client_metadata=metadata)


def set_metadata(tx: Tx, session_id: str, metadata: dict[str, Any]) -> None:
    _set(tx, session_id, client_metadata=dumps_text(metadata))


def lock(tx: Tx, session_id: str) -> int | None:
    """Lock the session's row, as every write for it does first. Return its fence, or None if it is gone."""
    locking = update(SessionRow).filter_by(id=session_id).values(fence=SessionRow.fence)
    return next(iter(tx.orm.values(locking.returning(col(SessionRow.fence)))), None)


def end(tx: Tx, session_id: str, now: float) -> None:
    _set(tx, session_id, status="ended", ended_at=now)
    tx.orm.run(delete(RelayedRow).filter_by(session_id=session_id))
    tx.orm.run(delete(JobRow).filter_by(session_id=session_id, kind="keep_warm"))


def set_touched(tx: Tx, session_id: str, at: float | None) -> None:
    _set(tx, session_id, touched_at=at)


def _set(tx: Tx, session_id: str, **values: object) -> None:
    tx.orm.run(update(SessionRow).filter_by(id=session_id).values(values))
