"""Durable background jobs. A session has at most one of each kind."""

from typing import Any

import msgspec

from app.store.tx import Tx
from app.values.base import Value, dumps_text, new_id

_FREE = "due_at <= :now AND (runner IS NULL OR expires_at < NOW())"


class Job(Value):
    id: str
    session_id: str
    kind: str
    runner: str
    attempts: int
    payload: dict[str, Any]


def schedule(tx: Tx, session_id: str, kind: str, due_at: float, payload: dict[str, Any] | None = None) -> str:
    """Replaces the session's job of this kind. If that one is running, the new one waits for it."""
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
    """False if the job is gone."""
    sql = "UPDATE jobs SET due_at = :due_at WHERE session_id = :session_id AND id = :id"
    return bool(tx.run(sql, session_id=session_id, id=job_id, due_at=due_at))


def withdraw(tx: Tx, session_id: str, job_id: str) -> bool:
    """False if the job was gone already."""
    sql = "DELETE FROM jobs WHERE session_id = :session_id AND id = :id"
    return bool(tx.run(sql, session_id=session_id, id=job_id))


def due(tx: Tx, now: float, limit: int) -> list[tuple[str, str]]:
    sql = f"SELECT session_id, kind FROM jobs WHERE {_FREE} ORDER BY due_at LIMIT :limit"
    return [(row["session_id"], row["kind"]) for row in tx.all(sql, now=now, limit=limit)]


def claim(tx: Tx, session_id: str, kind: str, now: float, seconds: float) -> Job | None:
    row = tx.one(
        f"""UPDATE jobs SET runner = :runner, expires_at = NOW() + :seconds, attempts = attempts + 1
            WHERE session_id = :session_id AND kind = :kind AND {_FREE}
            RETURNING id, session_id, kind, runner, attempts, payload""",
        session_id=session_id,
        kind=kind,
        runner=new_id("run"),
        now=now,
        seconds=seconds,
    )
    return None if row is None else Job(**row | {"payload": msgspec.json.decode(row["payload"])})


_OWN = "session_id = :session_id AND kind = :kind AND runner = :runner"


def renew(tx: Tx, job: Job, seconds: float) -> bool:
    """False if the job has another runner or its session is gone. True also fences the transaction."""
    sql = f"UPDATE jobs SET expires_at = NOW() + :seconds WHERE {_OWN}"
    return bool(tx.run(sql, session_id=job.session_id, kind=job.kind, runner=job.runner, seconds=seconds))


def finish(tx: Tx, job: Job) -> None:
    """A job that was scheduled while this one ran stays."""
    own = {"session_id": job.session_id, "kind": job.kind, "runner": job.runner}
    if not tx.run(f"DELETE FROM jobs WHERE {_OWN} AND id = :id", id=job.id, **own):
        let_go(tx, job)


def let_go(tx: Tx, job: Job) -> None:
    sql = f"UPDATE jobs SET runner = NULL, expires_at = NULL WHERE {_OWN}"
    tx.run(sql, session_id=job.session_id, kind=job.kind, runner=job.runner)
