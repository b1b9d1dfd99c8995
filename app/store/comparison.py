"""The turns since an epoch, summed by the version that the model had."""

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate

from app.store.tx import Row, Tx
from app.values.epochs import Epoch
from app.values.rollouts import VersionFigures

CLOCK_SKEW = 60
"""Seconds by which replicas' clocks may differ."""


def by_version(tx: Tx, epoch: Epoch) -> dict[str, VersionFigures]:
    """Over the epoch's whole profile, or its one session. Cancelled and unfinished turns are left out."""
    of_session = "" if epoch.session_id is None else "AND session_id = :session_id"
    parameters = {
        "profile": epoch.profile,
        "session_id": epoch.session_id,
        "number": epoch.number,
        "since": epoch.created_at - CLOCK_SKEW,
    }
    # CROSS JOIN keeps SQLite to the order written, so it reads only the turns of sessions that were active.
    answered = f"""sessions CROSS JOIN turns WHERE session_id = sessions.id AND profile = :profile
        AND updated_at >= :since AND turns.status IN ('completed', 'requires_action')
        AND newest_epoch >= :number {of_session}"""

    counts = tx.all(
        f"""SELECT version, COUNT(DISTINCT session_id) AS sessions, COUNT(*) AS turns, SUM(failed) AS failed,
                COUNT(score) AS scored, AVG(score) AS score
            FROM (SELECT turns.version, session_id, 0 AS failed, score FROM {answered}
                UNION ALL SELECT version, COALESCE(session_id, CAST(id AS TEXT)), 1, NULL FROM failures
                    WHERE profile = :profile AND newest_epoch >= :number {of_session}) AS finished
            GROUP BY version""",
        **parameters,
    )
    latencies: dict[str, list[Row]] = defaultdict(list)
    for row in tx.all(
        f"""SELECT turns.version, total_ms, COUNT(*) AS turns FROM {answered} AND total_ms IS NOT NULL
            GROUP BY turns.version, total_ms ORDER BY total_ms""",
        **parameters,
    ):
        latencies[row["version"]].append(row)
    calls = tx.all(
        f"""SELECT turns.version, SUM(cached_tokens) AS cached,
                SUM(input_tokens) FILTER (WHERE cached_tokens IS NOT NULL) AS input,
                CASE WHEN COUNT(cost_usd) = COUNT(*) THEN SUM(cost_usd) END AS usd
            FROM (SELECT * FROM calls WHERE at >= :since AND profile = :profile {of_session}) AS calls
                CROSS JOIN turns
            WHERE turns.session_id = calls.session_id AND turns.id = turn_id AND purpose = 'turn'
                AND newest_epoch >= :number
                AND turns.status IN ('completed', 'requires_action', 'failed')
            GROUP BY turns.version""",
        **parameters,
    )
    spent = {row["version"]: row for row in calls}
    return {
        row["version"]: _figures(row, latencies[row["version"]], spent.get(row["version"])) for row in counts
    }


def _figures(counts: Row, latencies: list[Row], calls: Row | None) -> VersionFigures:
    answered = counts["turns"] - int(counts["failed"])
    return VersionFigures(
        version=counts["version"],
        sessions=counts["sessions"],
        turns=counts["turns"],
        failed_turns=int(counts["failed"]),
        scored_turns=counts["scored"],
        mean_score=counts["score"],
        latency_p50_ms=_percentile(latencies, 50),
        latency_p95_ms=_percentile(latencies, 95),
        hit_rate=int(calls["cached"]) / int(calls["input"]) if calls and calls["input"] else None,
        cost_per_turn_usd=calls["usd"] / answered
        if calls and calls["usd"] is not None and answered
        else None,
    )


def _percentile(latencies: list[Row], percent: int) -> int | None:
    """By nearest rank, from how many turns took each number of milliseconds."""
    if not latencies:
        return None
    ranks = list(accumulate(row["turns"] for row in latencies))
    found: int = latencies[bisect_left(ranks, ranks[-1] * percent / 100)]["total_ms"]
    return found
