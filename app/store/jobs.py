"""Durable background jobs. A session, or a rehearsal, has at most one of each kind."""

from typing import Any

import msgspec
from sqlalchemy import bindparam
from sqlmodel import and_, col, delete, select, update

from app.store.orm import NOW, as_value
from app.store.tables import JobRow
from app.store.tx import Tx
from app.values.base import Value, dumps_text, new_id

_IS_FREE = and_(
    JobRow.due_at <= bindparam("now"), col(JobRow.runner).is_(None) | (col(JobRow.expires_at) < NOW)
)
_DUE = (
    select(JobRow.session_id, JobRow.kind)
    .where(_IS_FREE, col(JobRow.kind).in_(bindparam("kinds", expanding=True)))
    .order_by(col(JobRow.due_at))
    .limit(bindparam("limit"))
)
"""Built once, since every replica polls with it."""


class Job(Value):
    id: str
    session_id: str
    kind: str
    runner: str
    attempts: int
    payload: dict[str, Any]


def schedule(tx: Tx, session_id: str, kind: str, due_at: float, payload: dict[str, Any] | None = None) -> str:
    """Replace the session's job of this kind and return its id. The new job waits if the old one runs."""
    job_id = new_id("job")
    tx.run(
        """INSERT INTO jobs (session_id, kind, id, due_at, payload)
           VALUES (:session_id, :kind, :id, :due_at, :payload)
           ON CONFLICT (session_id, kind) DO UPDATE
           SET id = excluded.id, due_at = excluded.due_at, payload = excluded.payload, attempts = 0""",
        session_id=session_id,
        kind=kind,
        id=job_id,
        due_at=due_at,
        payload=dumps_text(payload or {}),
    )
    return job_id


def postpone(tx: Tx, session_id: str, job_id: str, due_at: float) -> bool:
    """Give the job a new due time. Return False if it is gone."""
    return bool(tx.orm.run(update(JobRow).filter_by(session_id=session_id, id=job_id).values(due_at=due_at)))


def withdraw(tx: Tx, session_id: str, job_id: str) -> bool:
    """Delete the job. Return False if it was gone already."""
    return bool(tx.orm.run(delete(JobRow).filter_by(session_id=session_id, id=job_id)))


def due(tx: Tx, now: float, limit: int, kinds: list[str]) -> list[tuple[str, str]]:
    rows = tx.orm.rows(_DUE, {"now": now, "limit": limit, "kinds": kinds})
    return [(row["session_id"], row["kind"]) for row in rows]


def claim(tx: Tx, session_id: str, kind: str, now: float, seconds: float) -> Job | None:
    rows = tx.orm.rows(
        update(JobRow)
        .filter_by(session_id=session_id, kind=kind)
        .where(_IS_FREE)
        .values(runner=new_id("run"), expires_at=NOW + seconds, attempts=JobRow.attempts + 1)
        .returning(JobRow),
        {"now": now},
    )
    return as_value(rows[0] | {"payload": msgspec.json.decode(rows[0]["payload"])}, Job) if rows else None


def renew(tx: Tx, job: Job, seconds: float) -> bool:
    """Extend the job's lease, which also fences the transaction. Return False if the lease is lost."""
    return bool(tx.orm.run(update(JobRow).filter_by(**_held(job)).values(expires_at=NOW + seconds)))


def note_progress(tx: Tx, job: Job) -> bool:
    """Count a long job's attempts afresh, which also fences the transaction. False if the lease is lost."""
    return bool(tx.orm.run(update(JobRow).filter_by(**_held(job)).values(attempts=1)))


def finish(tx: Tx, job: Job) -> None:
    """Delete the job, unless it was scheduled again while it ran."""
    if not tx.orm.run(delete(JobRow).filter_by(id=job.id, **_held(job))):
        release(tx, job)


def release(tx: Tx, job: Job) -> None:
    tx.orm.run(update(JobRow).filter_by(**_held(job)).values(runner=None, expires_at=None))


def _held(job: Job) -> dict[str, str]:
    return {"session_id": job.session_id, "kind": job.kind, "runner": job.runner}
