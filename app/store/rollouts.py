"""Counts over the sessions that a refresh covers. Each is one aggregate, and none takes a lock."""

from app.store.tx import Tx, matching, take
from app.store.uptakes import COVERS
from app.values.base import Value
from app.values.epochs import Epoch
from app.values.rollouts import Cost


class Scope(Value):
    profile: str
    session_id: str | None
    buckets: int
    """The size of the cohort."""


class Group(Value):
    """The covered sessions that are on one version."""

    sessions: int
    warm: int
    warm_tokens: int


class Held(Value):
    """Sessions whose model has one version, by its prompt or by a note."""

    version: str
    behind: int
    """1 if they lack the epoch that was asked about."""
    open: int
    lately: int


def _prompted(scope: Scope) -> tuple[str, dict[str, object]]:
    if scope.session_id is not None:
        return "id = :id AND version IS NOT NULL", {"id": scope.session_id}
    where = "profile = :profile AND bucket < :buckets AND version IS NOT NULL"
    return where, {"profile": scope.profile, "buckets": scope.buckets}


def census(tx: Tx, scope: Scope, warm_since: float) -> dict[str, Group]:
    where, parameters = _prompted(scope)
    rows = tx.all(
        f"""SELECT version, COUNT(*) AS sessions, COUNT(*) FILTER (WHERE touched_at >= :since) AS warm,
                SUM(tokens) FILTER (WHERE touched_at >= :since) AS tokens
            FROM sessions WHERE {where} AND status = 'open' GROUP BY version""",
        since=warm_since,
        **parameters,
    )
    return {row["version"]: Group(row["sessions"], row["warm"], int(row["tokens"] or 0)) for row in rows}


def recent_calls(tx: Tx, scope: Scope, warm_since: float, since: float, sample: int) -> list[list[float]]:
    """For a sample of the warm sessions, the times of each one's calls in order."""
    where, parameters = _prompted(scope)
    rows = tx.all(
        f"""SELECT session_id, at FROM calls WHERE session_id IN (
                SELECT id FROM sessions WHERE {where} AND status = 'open' AND touched_at >= :warm_since
                ORDER BY bucket LIMIT :sample
            ) AND at + 0 >= :since ORDER BY at + 0""",  # + 0: go by the index of sessions, not that of times
        warm_since=warm_since,
        since=since,
        sample=sample,
        **parameters,
    )
    times: dict[str, list[float]] = {}
    for row in rows:
        times.setdefault(row["session_id"], []).append(row["at"])
    return list(times.values())


def versions_held(tx: Tx, profile: str, session_id: str | None, since: float, epoch: int) -> list[Held]:
    """In the order of each group's oldest session. Ended sessions show that a version was had."""
    rows = tx.all(
        f"""SELECT version, behind, COUNT(*) FILTER (WHERE status = 'open') AS open,
                COUNT(*) FILTER (WHERE status = 'open' AND updated_at >= :since) AS lately
            FROM (SELECT id, status, updated_at, CASE WHEN epoch < :epoch THEN 1 ELSE 0 END AS behind,
                    COALESCE((SELECT epochs.version FROM uptakes JOIN epochs ON number = uptakes.epoch
                        WHERE uptakes.epoch = sessions.epoch AND uptakes.session_id = sessions.id),
                        version) AS version
                FROM sessions WHERE {matching(profile=profile, id=session_id)} AND version IS NOT NULL
                    AND kind = 'native') AS told
            GROUP BY version, behind ORDER BY min(id)""",
        profile=profile,
        id=session_id,
        since=since,
        epoch=epoch,
    )
    return [take(row, Held) for row in rows]


def waiting(tx: Tx, scope: Scope, epoch: Epoch) -> int:
    """The open sessions that lack the epoch, and that no later one sends to another version."""
    where, parameters = _prompted(scope)
    count: int = tx.value(
        f"""SELECT COUNT(*) FROM sessions WHERE {where} AND epoch < :number AND status = 'open'
            AND NOT EXISTS (
                SELECT 1 FROM epochs WHERE {COVERS} AND number > :number AND epochs.version <> :version)""",
        number=epoch.number,
        version=epoch.version,
        **parameters,
    )
    return count


def actual_cost(tx: Tx, epoch: Epoch) -> Cost:
    """The breaks on the calls with which sessions took up the epoch's prompt."""
    [row] = tx.all(
        """SELECT COUNT(*) AS breaks, COUNT(lost_tokens) AS measured, SUM(lost_tokens) AS tokens,
               COUNT(*) FILTER (WHERE lost_usd IS NOT NULL OR lost_tokens = 0) AS priced, SUM(lost_usd) AS usd
           FROM calls WHERE at >= :at AND profile = :profile AND epoch = :number AND version = :version
               AND cause IN ('system_prompt_rebuild', 'model_switch', 'settings_change')
               AND NOT EXISTS (SELECT 1 FROM calls AS earlier
                   WHERE earlier.session_id = calls.session_id AND earlier.id < calls.id
                       AND earlier.prefix IS NOT NULL
                       AND earlier.epoch = :number AND earlier.version = :version)""",
        at=epoch.created_at - 60,  # replicas' clocks differ a little
        profile=epoch.profile,
        number=epoch.number,
        version=epoch.version,
    )
    return Cost(
        int(row["tokens"] or 0) if row["measured"] == row["breaks"] else None,
        row["usd"] or 0.0 if row["priced"] == row["breaks"] else None,
    )


def overdue(tx: Tx, *, active_since: float, grace: float, patience: float, buckets: int) -> dict[str, int]:
    """By profile, the sessions that still took turns `grace` after an epoch was due, and lack it.

    An epoch without a deadline is due `patience` after it was recorded.
    """
    rows = tx.all(
        """SELECT profile, COUNT(*) AS overdue FROM sessions
           WHERE updated_at >= :since AND status = 'open' AND version IS NOT NULL AND EXISTS (
               SELECT 1 FROM epochs
               WHERE scope IN (sessions.id, '/' || sessions.profile) AND number > sessions.epoch
                   AND mode <> 'new_sessions' AND sessions.bucket + 0.5 < percent * :buckets / 100
                   AND sessions.updated_at > COALESCE(due_at, epochs.created_at + :patience) + :grace)
           GROUP BY profile""",
        since=active_since,
        grace=grace,
        patience=patience,
        buckets=buckets,
    )
    return {row["profile"]: row["overdue"] for row in rows}


def open_sessions(tx: Tx, profile: str) -> dict[str | None, int]:
    """By version. A session that has no prompt yet has none."""
    sql = """SELECT version, COUNT(*) AS sessions FROM sessions
             WHERE profile = :profile AND status = 'open' GROUP BY version"""
    return {row["version"]: row["sessions"] for row in tx.all(sql, profile=profile)}
