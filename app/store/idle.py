"""What the ledger says about idle time, and the summaries that are kept aside."""

from app.store.tx import Tx, take
from app.values.base import Value
from app.values.calls import Usage
from app.values.idle import Pause, Summary

_MONTH = 30 * 86_400


class Call(Value):
    """A ledger row, as far as idle time needs it."""

    session_id: str
    owned: bool
    purpose: str
    model: str
    at: float
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float
    prefix: str | None
    cause: str | None
    awaits_tool: bool


def sample(tx: Tx, profile: str, now: float, settled_at: float, size: int) -> list[str]:
    """Recent sessions. Those from before `settled_at` come first: younger ones cannot show a long pause."""
    return tx.values(
        """SELECT id FROM sessions WHERE profile = :profile AND touched_at > :since
           ORDER BY created_at > :settled_at, id DESC LIMIT :size""",
        profile=profile,
        since=now - _MONTH,
        settled_at=settled_at,
        size=size,
    )


def pauses(tx: Tx, sessions: list[str], now: float, shortest: float) -> list[Pause]:
    # A change that only waited for the cache to expire does not show that the client breaks its prefix.
    rows = tx.all(
        """SELECT COALESCE(next_at, :now) - at AS seconds, awaits_tool, returned FROM (
               SELECT at, awaits_tool, LEAD(at) OVER turns AS next_at,
                   LEAD(COALESCE(prefix, 'extended') = 'extended' OR cause = 'cache_expired') OVER turns
                       AS returned
               FROM calls WHERE session_id IN :sessions AND purpose = 'turn' AND at > :since
               WINDOW turns AS (PARTITION BY session_id ORDER BY at, id)
           ) AS turns WHERE COALESCE(next_at, :now) - at > :shortest""",
        sessions=sessions,
        now=now,
        since=now - _MONTH,
        shortest=shortest,
    )
    return [Pause(row["seconds"], bool(row["awaits_tool"]), bool(row["returned"])) for row in rows]


def cached_when_cold(tx: Tx, sessions: list[str]) -> float:
    """What the first request of a session reads, on average."""
    sql = "SELECT AVG(cached_tokens) FROM calls WHERE session_id IN :sessions AND prefix = 'new'"
    return float(tx.value(sql, sessions=sessions) or 0)


def last_ping(tx: Tx, session_id: str) -> Usage | None:
    row = tx.one(
        """SELECT input_tokens, cached_tokens, cache_write_tokens FROM calls
           WHERE session_id = :id AND purpose = 'keep_warm' ORDER BY id DESC LIMIT 1""",
        id=session_id,
    )
    return None if row is None else Usage(**row)


def is_mirrored(tx: Tx, session_id: str) -> bool:
    """Whether a client of /v1 holds the session's history."""
    return tx.value("SELECT 1 FROM marks WHERE session_id = :id LIMIT 1", id=session_id) is not None


def calls(tx: Tx, sessions: list[str], now: float, limit: int) -> list[Call]:
    """The last month's turns, pings and idle summaries, session by session. `limit` cuts off the oldest."""
    rows = tx.all(
        """SELECT session_id, purpose, model, at, input_tokens, prefix, cause, awaits_tool,
               COALESCE(cached_tokens, 0) AS cached_tokens, COALESCE(output_tokens, 0) AS output_tokens,
               COALESCE(cost_usd, 0) AS cost_usd,
               EXISTS (SELECT 1 FROM sessions WHERE id = calls.session_id AND kind = 'native')
                   AND NOT EXISTS (SELECT 1 FROM marks WHERE marks.session_id = calls.session_id) AS owned
           FROM calls
           WHERE session_id IN :sessions AND at > :since AND input_tokens IS NOT NULL
               AND purpose IN ('turn', 'keep_warm', 'idle_summary')
           ORDER BY session_id DESC, at DESC, id DESC LIMIT :limit""",
        sessions=sessions,
        since=now - _MONTH,
        limit=limit,
    )
    return [
        take(row | {name: bool(row[name]) for name in ("owned", "awaits_tool")}, Call)
        for row in reversed(rows)
    ]


def put_summary(tx: Tx, session_id: str, generation: int, length: int, summary: Summary) -> None:
    tx.run(
        """INSERT INTO idle_summaries (session_id, generation, length, tail, text)
           VALUES (:session_id, :generation, :length, :tail, :text)
           ON CONFLICT (session_id) DO UPDATE SET generation = excluded.generation, length = excluded.length,
               tail = excluded.tail, text = excluded.text""",
        session_id=session_id,
        generation=generation,
        length=length,
        tail=summary.tail,
        text=summary.text,
    )


def find_summary(tx: Tx, session_id: str, generation: int, length: int) -> Summary | None:
    """The summary of exactly this log, if one was made."""
    row = tx.one(
        """SELECT text, tail FROM idle_summaries
           WHERE session_id = :session_id AND generation = :generation AND length = :length""",
        session_id=session_id,
        generation=generation,
        length=length,
    )
    return None if row is None else take(row, Summary)
