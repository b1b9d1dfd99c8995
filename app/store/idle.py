"""Reads what the ledger says about idle time, and stores the summaries that are made during it."""

from msgspec.structs import asdict
from sqlalchemy import ColumnElement
from sqlmodel import and_, col, func, or_, select

from app.store.orm import as_value
from app.store.tables import CallRow, HistoryIndexRow, IdleSummaryRow, SessionRow
from app.store.tx import Tx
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
    """Return recent sessions, starting with those from before `settled_at`, which can show a long pause."""
    query = select(SessionRow.id).filter_by(profile=profile).where(col(SessionRow.touched_at) > now - _MONTH)
    return tx.orm.all(
        query.order_by(col(SessionRow.created_at) > settled_at, col(SessionRow.id).desc()).limit(size)
    )


def pauses(tx: Tx, sessions: list[str], now: float, shortest: float) -> list[Pause]:
    # A change that only waited for the cache to expire does not show that the client breaks its prefix.
    extended = or_(func.coalesce(CallRow.prefix, "extended") == "extended", CallRow.cause == "cache_expired")
    next_at, returned = (
        func.lead(each).over(partition_by=CallRow.session_id, order_by=CallRow.columns("at", "id"))
        for each in (CallRow.at, extended)
    )
    seconds = func.coalesce(next_at, now) - CallRow.at
    turns = (
        select(seconds.label("seconds"), CallRow.awaits_tool, returned.label("returned"))
        .where(_of_the_month(tx, sessions, now), CallRow.purpose == "turn")
        .subquery()
    )
    rows = tx.orm.rows(turns.select().where(turns.c.seconds > shortest))
    return [Pause(row["seconds"], bool(row["awaits_tool"]), bool(row["returned"])) for row in rows]


def _of_the_month(tx: Tx, sessions: list[str], now: float) -> ColumnElement[bool]:
    return and_(tx.orm.among(CallRow.session_id, sessions), CallRow.at > now - _MONTH)


def cached_when_cold(tx: Tx, sessions: list[str]) -> float:
    """Return the average number of cached tokens in the first request of these sessions."""
    query = select(func.avg(CallRow.cached_tokens)).where(tx.orm.among(CallRow.session_id, sessions))
    return float(tx.orm.first(query.where(CallRow.prefix == "new")) or 0)


def last_ping(tx: Tx, session_id: str) -> Usage | None:
    query = select(CallRow).filter_by(session_id=session_id, purpose="keep_warm")
    row = tx.orm.first(query.order_by(col(CallRow.id).desc()).limit(1))
    return None if row is None else Usage(row.input_tokens, row.cached_tokens, row.cache_write_tokens)


def is_mirrored(tx: Tx, session_id: str) -> bool:
    """Return whether a client of /v1 holds the session's history."""
    return tx.orm.exists(HistoryIndexRow, session_id=session_id)


def calls(tx: Tx, sessions: list[str], now: float, limit: int) -> list[Call]:
    """Return the last month's turns, pings and idle summaries by session. `limit` drops the oldest."""
    native = select(SessionRow.id).filter_by(id=CallRow.session_id, kind="native").exists()
    mirrored = select(HistoryIndexRow.digest).filter_by(session_id=CallRow.session_id).exists()
    figures = CallRow.columns("cached_tokens", "output_tokens", "cost_usd")
    columns = CallRow.columns(
        "session_id", "purpose", "model", "at", "input_tokens", "prefix", "cause", "awaits_tool"
    )
    columns += [func.coalesce(each, 0).label(each.key) for each in figures] + [
        (native & ~mirrored).label("owned")
    ]
    query = (
        select(*columns)
        .where(_of_the_month(tx, sessions, now), col(CallRow.input_tokens).is_not(None))
        .where(col(CallRow.purpose).in_(["turn", "keep_warm", "idle_summary"]))
        .order_by(*(each.desc() for each in CallRow.columns("session_id", "at", "id")))
    )
    return [as_value(row, Call) for row in reversed(tx.orm.rows(query.limit(limit)))]


def put_summary(tx: Tx, session_id: str, generation: int, length: int, summary: Summary) -> None:
    tx.orm.put(IdleSummaryRow(session_id=session_id, generation=generation, length=length, **asdict(summary)))


def find_summary(tx: Tx, session_id: str, generation: int, length: int) -> Summary | None:
    """Return the summary of exactly this log, if one was made."""
    row = tx.orm.first(
        select(IdleSummaryRow).filter_by(session_id=session_id, generation=generation, length=length)
    )
    return None if row is None else as_value(row, Summary)
