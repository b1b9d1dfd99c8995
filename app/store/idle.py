"""Reads what the ledger says about idle time, and stores the summaries that are made during it."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import ColumnElement
from sqlmodel import and_, case, col, func, select, true

from app.store.calls import IS_WARMING, decode_detail, decode_mode, decode_shape
from app.store.orm import as_value
from app.store.tables import CallRow, HistoryIndexRow, IdleSummaryRow, SessionRow
from app.store.tx import Row, Tx
from app.values.base import Value
from app.values.calls import COMMITTED, Mode, Purpose, Usage
from app.values.idle import Pause, Summary
from app.values.parity import Cause
from app.values.shapes import ShapedCall

_MONTH = 30 * 86_400


class Call(Value):
    """A ledger row, as far as a replay needs it."""

    id: int
    session_id: str
    relayed: bool
    owned: bool
    """Whether the service holds the session's history, and no client does."""
    ended_at: float | None
    idle: float
    """The seconds since the session's row before, or infinity if none was read."""
    purpose: Purpose
    version: str | None
    model: str
    mode: Mode
    at: float
    input_tokens: int
    """The size of the prompt."""
    cached_tokens: int
    cache_write_tokens: int | None
    output_tokens: int
    cost_usd: float
    prefix: str | None
    cause: Cause | None
    if_warm: Cause | None
    """After an expiry, the change that would have broken a warm cache too."""
    awaits_tool: bool
    ping_output_tokens: int | None
    shaped: ShapedCall | None = None
    lifetime: float = math.inf
    """The cache lifetime that it asked for. The ledger has no column for that, so its reader fills it in."""

    @property
    def was_cold(self) -> bool:
        """Whether it is a turn that could count on no cache of its own session."""
        expired = self.idle >= self.lifetime or self.cause is Cause.CACHE_EXPIRED
        return self.purpose is Purpose.TURN and expired


def sample(tx: Tx, profile: str, now: float, settled_at: float, size: int) -> list[str]:
    """Return recent sessions, starting with those from before `settled_at`, which can show a long pause."""
    query = select(SessionRow.id).filter_by(profile=profile).where(col(SessionRow.touched_at) > now - _MONTH)
    return tx.orm.all(
        query.order_by(col(SessionRow.created_at) > settled_at, col(SessionRow.id).desc()).limit(size)
    )


def pauses(tx: Tx, sessions: list[str], now: float, shortest: float) -> list[Pause]:
    """Return these sessions' long pauses, except those after a turn that could get no ping.

    Only a turn ends a pause, but a warming that comes before it is what finds the cache warm or cold.
    """
    order = CallRow.columns("at", "id")
    prefix, cached, cause, detail = (
        func.lead(each).over(partition_by=CallRow.session_id, order_by=order)
        for each in CallRow.columns("prefix", "cached_tokens", "cause", "detail")
    )
    next_at = func.min(case((~IS_WARMING, CallRow.at))).over(
        partition_by=CallRow.session_id, order_by=[each.desc() for each in order], rows=(None, -1)
    )
    ended_at = select(SessionRow.ended_at).filter_by(id=CallRow.session_id).scalar_subquery()
    read_most = func.coalesce(2 * cached >= CallRow.input_tokens, true())
    returned = and_(next_at.is_not(None), func.coalesce(prefix, "") != "changed", read_most)
    turns = (
        select(*CallRow.columns("purpose", "awaits_tool", "ping_output_tokens"))
        .add_columns((func.coalesce(next_at, ended_at, now) - CallRow.at).label("seconds"))
        .add_columns(returned.label("returned"))
        .add_columns(
            case((and_(cause == Cause.CACHE_EXPIRED.value, next_at.is_not(None)), detail)).label("expiry")
        )
        .where(_of_the_month(tx, sessions, now), col(CallRow.purpose).in_([each.value for each in COMMITTED]))
        .subquery()
    )
    long = turns.select().where(turns.c.seconds > shortest, turns.c.ping_output_tokens.is_not(None))
    return [
        Pause(
            row["seconds"],
            bool(row["awaits_tool"]),
            _if_warm(row["expiry"]) is None if row["expiry"] else bool(row["returned"]),
        )
        for row in tx.orm.rows(long.where(turns.c.purpose == Purpose.TURN.value))
    ]


def _if_warm(detail: str | None) -> Cause | None:
    verdict = decode_detail(detail).verdict
    return verdict.if_warm if verdict else None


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
    """Return the last month's turns, pings and summaries, by session and time. `limit` drops the oldest.

    Each turn is given as it would have been without the warmings before it.
    """
    mirrored = select(HistoryIndexRow.digest).filter_by(session_id=CallRow.session_id).exists()
    size = func.coalesce(CallRow.prompt_tokens, CallRow.input_tokens)
    columns: list[Any] = [
        *CallRow.columns(
            "id", "session_id", "profile", "client", "purpose", "version", "model", "mode", "at"
        ),
        *CallRow.columns(
            "cache_write_tokens", "prefix", "cause", "awaits_tool", "ping_output_tokens", "shape", "followed"
        ),
        *(
            func.coalesce(each, 0).label(each.key)
            for each in CallRow.columns("cached_tokens", "output_tokens", "cost_usd")
        ),
        size.label("input_tokens"),
        case((col(CallRow.cause) == Cause.CACHE_EXPIRED.value, CallRow.detail)).label("expiry"),
        (col(SessionRow.kind) != "native").label("relayed"),
        and_(SessionRow.kind == "native", ~mirrored).label("owned"),
        SessionRow.ended_at,
    ]
    query = (
        select(*columns)
        .join_from(CallRow, SessionRow)
        .where(_of_the_month(tx, sessions, now), size > 0)
        .where(col(CallRow.purpose).in_(["turn", "warm", "keep_warm", "idle_summary", "compaction"]))
        .order_by(*(each.desc() for each in CallRow.columns("session_id", "at", "id")))
    )
    rows = list(_without_warmings(tx.orm.rows(query.limit(limit))[::-1]))
    return [_call(row, before) for before, row in zip((None, *rows), rows, strict=False)]


def _without_warmings(rows: list[Row]) -> Iterator[Row]:
    """Yield the other rows, and give each turn what the warmings since the turn before it had met."""
    warmings: dict[str, list[Row]] = {}
    for row in rows:
        row["if_warm"] = _if_warm(row["expiry"])
        if row["purpose"] == Purpose.WARM:
            warmings.setdefault(row["session_id"], []).append(row)
        elif row["purpose"] == Purpose.TURN and (before := warmings.pop(row["session_id"], None)):
            yield row | _one_verdict([*before, row]) | _one_usage(before[-1], row)
        else:
            yield row


def _one_verdict(rows: list[Row]) -> Row:
    """Return the verdict of a single call that meets all that these calls met."""
    prefixes, causes = {row["prefix"] for row in rows}, [row["if_warm"] or row["cause"] for row in rows]
    if "new" in prefixes:
        return {"prefix": "new", "cause": None, "if_warm": None}
    change = next((Cause(cause) for cause in causes if cause not in (None, Cause.CACHE_EXPIRED)), None)
    expired = any(row["cause"] == Cause.CACHE_EXPIRED for row in rows)
    return {
        "prefix": "changed" if "changed" in prefixes else rows[-1]["prefix"],
        "cause": Cause.CACHE_EXPIRED if expired else change,
        "if_warm": change if expired else None,
    }


def _one_usage(warming: Row, turn: Row) -> Row:
    """Return the figures that a turn takes over from its warming, if it has read that."""
    if not warming["followed"]:
        return {}
    cached, written = min(warming["cached_tokens"], turn["cached_tokens"]), turn["cache_write_tokens"]
    return {
        "cached_tokens": cached,
        "cache_write_tokens": None if written is None else written + turn["cached_tokens"] - cached,
        "cost_usd": warming["cost_usd"] + turn["cost_usd"],
    }


def _call(row: Row, before: Row | None) -> Call:
    row = row | {
        "idle": row["at"] - before["at"]
        if before and before["session_id"] == row["session_id"]
        else math.inf,
        "mode": decode_mode(row["mode"]),
        "cached_tokens": min(row["cached_tokens"], row["input_tokens"]),
    }
    shaped = as_value(row | {"shape": decode_shape(row["shape"])}, ShapedCall) if row["shape"] else None
    return as_value(row | {"shaped": shaped}, Call)


def put_summary(tx: Tx, session_id: str, generation: int, length: int, summary: Summary) -> None:
    tx.orm.put(IdleSummaryRow(session_id=session_id, generation=generation, length=length, **asdict(summary)))


def find_summary(tx: Tx, session_id: str, generation: int, length: int) -> Summary | None:
    """Return the summary of exactly this log, if one was made."""
    row = tx.orm.first(
        select(IdleSummaryRow).filter_by(session_id=session_id, generation=generation, length=length)
    )
    return None if row is None else as_value(row, Summary)
