"""Reads of the ledger for the console. Each walks one index, over a stretch of time or over one session."""

import msgspec

from app.store import sessions
from app.store.calls import Detail
from app.store.tx import Row, Tx, matching, take
from app.values.base import dumps_text
from app.values.calls import Purpose, Usage
from app.values.insights import Booking
from app.values.parity import Cause
from app.values.sessions import Session

_BOOKING = """id, session_id, turn_id, profile, epoch, purpose, model, at, input_tokens, cached_tokens,
    cache_write_tokens, output_tokens, cost_usd, cause, lost_tokens, lost_usd, detail"""

_detail = msgspec.json.Decoder(Detail).decode


def newest_breaks(tx: Tx, profile: str | None, start: float, limit: int) -> list[Booking]:
    rows = tx.all(
        f"""SELECT {_BOOKING}, NULL AS number, NULL AS refresh FROM calls
            WHERE cause IS NOT NULL AND at >= :start AND {matching(profile=profile)}
            ORDER BY at DESC, id DESC LIMIT :limit""",
        profile=profile,
        start=start,
        limit=limit,
    )
    return [_booking(row) for row in rows]


def session_calls(
    tx: Tx, session_id: str, until: int | None, limit: int, *, breaks: bool = False
) -> list[Booking]:
    """The newest calls up to the id `until`, oldest first. With `breaks`, only those that broke the cache."""
    conditions = ["1 = 1", *["id <= :until"] * (until is not None), *["cause IS NOT NULL"] * breaks]
    rows = tx.all(
        f"""SELECT {_BOOKING}, number, (
                SELECT epochs.number FROM epochs
                WHERE epochs.number = own.epoch AND epochs.profile = own.profile
                    AND epochs.version = own.version AND scope IN (own.session_id, '/' || own.profile)
                    AND (own.epoch <> last_epoch OR own.version <> last_version)) AS refresh
            FROM (SELECT {_BOOKING}, version, ROW_NUMBER() OVER (ORDER BY id) AS number,
                      LAG(epoch) OVER judged AS last_epoch, LAG(version) OVER judged AS last_version
                  FROM calls WHERE session_id = :id
                  WINDOW judged AS (PARTITION BY prefix IS NULL ORDER BY id)) AS own
            WHERE {" AND ".join(conditions)} ORDER BY id DESC LIMIT :limit""",
        id=session_id,
        until=until,
        limit=limit,
    )
    return [_booking(row) for row in reversed(rows)]


def turns_between(tx: Tx, session_id: str, first: str | None, last: str | None, limit: int) -> list[str]:
    """The newest ids from one turn to another, in the order that they ran. An unknown turn is no bound."""
    ticket = "(SELECT ticket FROM turns WHERE session_id = :session_id AND id = :{})"
    return tx.values(
        f"""SELECT id FROM turns WHERE session_id = :session_id
                AND ticket >= COALESCE({ticket.format("first")}, 0)
                AND ticket <= COALESCE({ticket.format("last")}, ticket)
            ORDER BY ticket DESC LIMIT :limit""",
        session_id=session_id,
        first=first,
        last=last,
        limit=limit,
    )[::-1]


def newest_epochs(tx: Tx) -> dict[str, int]:
    """For every profile. 0 if it was never refreshed as a whole or by percent."""
    sql = "SELECT name, (SELECT MAX(number) FROM epochs WHERE scope = '/' || name) AS epoch FROM profiles"
    return {row["name"]: row["epoch"] or 0 for row in tx.all(sql)}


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


def search(tx: Tx, text: str, before: str | None, limit: int, **filters: str | None) -> list[Session]:
    """Newest first: those whose id, user, key or title holds `text`, in any letter case. No index helps."""
    # Neither database is sure to know the case of a letter beyond ASCII, so the pattern lists both.
    letters = [{one for one in (char, char.lower(), char.upper()) if len(one) == 1} for char in text]
    if tx.sqlite:
        test, spelled = "GLOB", [f"[{''.join(cases)}]" if cases != {"^"} else "^" for cases in letters]
        pattern = f"*{''.join(spelled)}*"
    else:
        test = "~"
        pattern = "".join("[" + "".join(f"\\U{ord(one):08x}" for one in cases) + "]" for cases in letters)
    holds = " OR ".join(f"{column} {test} :pattern" for column in ("id", "user_id", "key", "title"))
    older = "" if before is None else "AND id < :before"
    rows = tx.all(
        f"""SELECT {sessions.COLUMNS} FROM sessions WHERE ({holds}) AND {matching(**filters)} {older}
            ORDER BY id DESC LIMIT :limit""",
        pattern=pattern,
        before=before,
        limit=limit,
        **filters,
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
        "diagnostics": detail.diagnostics,
    }
    return take(row | decoded, Booking)
