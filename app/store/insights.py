"""Reads of the ledger for the console. Each walks one index, over a stretch of time or over one session."""

from typing import SupportsFloat

import msgspec

from app.store import sessions
from app.store.calls import Detail
from app.store.tx import Row, Tx, matching, take
from app.store.usage import SAVED
from app.values.base import dumps_text
from app.values.calls import Purpose, Usage
from app.values.insights import Booking, Loss, SessionLoss, Totals
from app.values.parity import Cause
from app.values.relay import ClientLoss
from app.values.sessions import Session

_TOTALS = f"""COUNT(*) AS calls,
    SUM(CASE WHEN cached_tokens IS NOT NULL THEN input_tokens END) AS input_tokens,
    SUM(cached_tokens) AS cached_tokens, SUM(cost_usd) AS cost_usd, {SAVED}"""
_LOSS = "COUNT(cause) AS breaks, SUM(lost_tokens) AS lost, SUM(lost_usd) AS usd"
_BOOKING = """id, session_id, turn_id, profile, epoch, purpose, model, at, input_tokens, cached_tokens,
    cache_write_tokens, output_tokens, cost_usd, cause, lost_tokens, lost_usd, detail"""

_detail = msgspec.json.Decoder(Detail).decode


def totals(tx: Tx, profile: str | None, start: float, end: float) -> Totals:
    sql = f"SELECT {_TOTALS} FROM calls WHERE at >= :start AND at < :end AND {matching(profile=profile)}"
    [row] = tx.all(sql, profile=profile, start=start, end=end)
    return _totals(row)


def losses(tx: Tx, profile: str | None, start: float, end: float) -> dict[Cause, Loss]:
    rows = tx.all(
        f"""SELECT cause, {_LOSS} FROM calls
            WHERE cause IS NOT NULL AND at >= :start AND at < :end AND {matching(profile=profile)}
            GROUP BY cause""",
        profile=profile,
        start=start,
        end=end,
    )
    return {Cause(row["cause"]): _loss(row) for row in rows}


def worst_sessions(tx: Tx, profile: str | None, start: float, limit: int) -> list[SessionLoss]:
    # Grouping by an expression keeps SQLite from walking the whole ledger in the order of its sessions.
    rows = tx.all(
        f"""SELECT sessions.id, sessions.profile, sessions.user_id, breaks, lost, usd
            FROM (SELECT session_id || '' AS loser, {_LOSS} FROM calls
                  WHERE cause IS NOT NULL AND at >= :start AND {matching(profile=profile)}
                  GROUP BY session_id || '' HAVING SUM(lost_tokens) > 0 AND COUNT(session_id) > 0
                  ORDER BY lost DESC LIMIT :limit) AS worst
            JOIN sessions ON sessions.id = loser ORDER BY lost DESC, loser""",
        profile=profile,
        start=start,
        limit=limit,
    )
    return [SessionLoss(row["id"], row["profile"], row["user_id"], _loss(row)) for row in rows]


def worst_clients(tx: Tx, profile: str | None, start: float, limit: int) -> list[ClientLoss]:
    rows = tx.all(
        f"""SELECT client, cause, {_LOSS} FROM calls
            WHERE cause IS NOT NULL AND at >= :start AND client IS NOT NULL AND {matching(profile=profile)}
            GROUP BY client, cause ORDER BY lost DESC NULLS LAST, breaks DESC, client, cause LIMIT :limit""",
        profile=profile,
        start=start,
        limit=limit,
    )
    return [ClientLoss(row["client"], Cause(row["cause"]), _loss(row)) for row in rows]


def newest_breaks(tx: Tx, profile: str | None, start: float, limit: int) -> list[Booking]:
    rows = tx.all(
        f"""SELECT {_BOOKING} FROM calls
            WHERE cause IS NOT NULL AND at >= :start AND {matching(profile=profile)}
            ORDER BY at DESC, id DESC LIMIT :limit""",
        profile=profile,
        start=start,
        limit=limit,
    )
    return [_booking(row) for row in rows]


def session_totals(tx: Tx, session_id: str) -> tuple[Totals, Loss]:
    [row] = tx.all(f"SELECT {_TOTALS}, {_LOSS} FROM calls WHERE session_id = :id", id=session_id)
    return _totals(row), _loss(row)


def session_calls(tx: Tx, session_id: str, until: int | None, limit: int) -> tuple[int, list[Booking]]:
    """The newest calls up to the id `until`, oldest first, and how many came before them."""
    where = "session_id = :id" if until is None else "session_id = :id AND id <= :until"
    count = tx.value(f"SELECT COUNT(*) FROM calls WHERE {where}", id=session_id, until=until)
    sql = f"SELECT {_BOOKING} FROM calls WHERE {where} ORDER BY id DESC LIMIT :limit"
    rows = tx.all(sql, id=session_id, until=until, limit=limit)
    return max(count - len(rows), 0), [_booking(row) for row in reversed(rows)]


def marked_sessions(tx: Tx, tenant: str, metadata: dict[str, str], limit: int) -> list[Session]:
    """Open ones, newest first. No index covers metadata, so only the tenant's newest are looked at."""
    rows = tx.all(
        f"""SELECT {sessions.COLUMNS} FROM sessions
            WHERE id IN (SELECT id FROM sessions WHERE tenant = :tenant ORDER BY id DESC LIMIT 2000)
                AND client_metadata = :metadata AND status = 'open' ORDER BY id DESC LIMIT :limit""",
        tenant=tenant,
        metadata=dumps_text(metadata),
        limit=limit,
    )
    return [sessions.from_row(row) for row in rows]


def _booking(row: Row) -> Booking:
    detail = _detail(row["detail"]) if row["detail"] else Detail()
    decoded = {
        "purpose": Purpose(row["purpose"]),
        "usage": take(row, Usage),
        "cause": row["cause"] and Cause(row["cause"]),
        "verdict": detail.verdict,
        "excerpt": detail.excerpt,
    }
    return take(row | decoded, Booking)


def _totals(row: Row) -> Totals:
    return take(row | {name: _float(row[name]) for name in ("input_tokens", "cached_tokens")}, Totals)


def _loss(row: Row) -> Loss:
    return Loss(breaks=row["breaks"], tokens=_float(row["lost"]), usd=row["usd"])


def _float(total: SupportsFloat | None) -> float | None:
    """PostgreSQL sums integers into decimals."""
    return None if total is None else float(total)
