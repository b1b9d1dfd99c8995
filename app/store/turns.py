"""Reads and writes the records of turns."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa
from sqlalchemy import ColumnElement
from sqlmodel import and_, col, delete, func, or_, select

from app.store import transcript
from app.store.orm import as_value
from app.store.sessions import decode_state
from app.store.tables import FailureRow, SessionRow, TurnRow
from app.store.tx import Row, Tx
from app.values.base import dumps_text
from app.values.sessions import OpenCall, Session, State
from app.values.turns import (
    BETWEEN_REPLIES,
    Feedback,
    Outcome,
    Status,
    Turn,
    TurnError,
    TurnInput,
    TurnTiming,
)

_TIMING = TurnTiming.__struct_fields__
_MEASURES = ("version", "newest_epoch", "fell_back", *_TIMING)
_NAMES = ("id", "session_id", "status", "created_at", "outcome", "error", "input")
_COLUMNS = TurnRow.columns(*_NAMES, *_MEASURES, "client_metadata", "score", "comment", "replaced_by")
_BY_ID = select(*_COLUMNS).filter_by(session_id=sa.bindparam("session"), id=sa.bindparam("id"))
"""Built once, since every message that a page sends reads the turn before it."""
_SET_MEASURES = ", ".join(f"{name} = :{name}" for name in _MEASURES)
_UNFINISHED = col(TurnRow.status).in_(["queued", "running"])


def _from_row(tx: Tx, row: Row) -> Turn:
    outcome = msgspec.json.decode(row["outcome"], type=Outcome)
    replies = (
        transcript.replies(tx, row["session_id"], *outcome.message_range) if outcome.message_range else []
    )
    decoded = {
        "outcome": outcome,
        "error": row["error"] and msgspec.json.decode(row["error"], type=TurnError),
        "input": row["input"] and msgspec.json.decode(row["input"], type=TurnInput),
        "text": BETWEEN_REPLIES.join(replies),
        "timing": None if row["total_ms"] is None else as_value(row, TurnTiming),
        "metadata": msgspec.json.decode(row["client_metadata"] or "{}"),
        "feedback": None if row["score"] is None else as_value(row, Feedback),
    }
    return as_value(row | decoded, Turn)


def _measures(turn: Turn) -> dict[str, object]:
    timing = msgspec.structs.asdict(turn.timing) if turn.timing else dict.fromkeys(_TIMING)
    return {
        "version": turn.version,
        "newest_epoch": turn.newest_epoch,
        "fell_back": int(turn.fell_back),
    } | timing


def _packed(state: State, turn: Turn) -> str:
    """Encode a turn's checkpoint, leaving out what its row and the baseline already say."""
    repeated = state.baseline is not None and state.baseline.prefix == state.prefix
    packed = state.replace(
        last_turn=None,
        prefix=None if repeated else state.prefix,
        version=None if turn.status.finished and state.version == turn.version else state.version,
        round=() if state.round == _left_to_client(turn.outcome) else state.round,
    )
    return dumps_text(packed)


def _unpacked(row: Row) -> State:
    state = decode_state(row["checkpoint"])
    return state.replace(
        last_turn=row["id"],
        prefix=state.prefix or (state.baseline and state.baseline.prefix),
        version=state.version or row["version"],
        round=state.round or _left_to_client(msgspec.json.decode(row["outcome"], type=Outcome)),
    )


def _left_to_client(outcome: Outcome) -> tuple[OpenCall, ...]:
    return tuple([OpenCall(call, for_client=True) for call in outcome.tool_calls])


def _new_row(turn: Turn, ticket: int) -> Row:
    return {
        "session_id": turn.session_id,
        "id": turn.id,
        "ticket": ticket,
        "status": turn.status.value,
        "created_at": turn.created_at,
        "outcome": dumps_text(turn.outcome),
        "input": turn.input and dumps_text(turn.input),
        "client_metadata": dumps_text(turn.metadata) if turn.metadata else None,
    }


def _change(session_id: str, turn_id: str, **values: object) -> sa.Update:
    return sa.update(TurnRow).filter_by(session_id=session_id, id=turn_id).values(values)


def ticket_of(session_id: str, turn_id: str | None) -> ColumnElement[int]:
    """Return a subquery for the turn's place in its session's order. It is NULL for an unknown turn."""
    return (
        select(TurnRow.ticket)
        .filter_by(session_id=session_id, id=turn_id or "")
        .correlate(None)
        .scalar_subquery()
    )


def insert(tx: Tx, turn: Turn, ticket: int, tenant: str, key: str | None, digest: str | None) -> None:
    tx.run(
        """INSERT INTO turns (session_id, id, ticket, tenant, idempotency_key, request_digest, status,
               created_at, outcome, input, client_metadata)
           VALUES (:session_id, :id, :ticket, :tenant, :key, :digest, :status, :created_at, :outcome, :input,
               :client_metadata)""",
        tenant=key and tenant,
        key=key,
        digest=digest,
        **_new_row(turn, ticket),
    )


def restore(tx: Tx, session: Session, imported: Sequence[Turn]) -> None:
    """Give a session that has run no turn these records, after those that it has."""
    drawing = (
        sa.update(SessionRow).filter_by(id=session.id).values(tickets=SessionRow.tickets + len(imported))
    )
    [last] = tx.orm.values(drawing.returning(col(SessionRow.tickets)))
    rows = [
        _new_row(turn, ticket) | {name: getattr(turn.feedback, name, None) for name in ("score", "comment")}
        for ticket, turn in enumerate(imported, last - len(imported) + 1)
    ]
    if rows:
        tx.orm.add_many(TurnRow, list(rows[0]), rows)


def set_feedback(tx: Tx, session_id: str, turn_id: str, feedback: Feedback) -> None:
    tx.orm.run(_change(session_id, turn_id, score=feedback.score, comment=feedback.comment))


def mark_replaced(tx: Tx, session_id: str, replaced: list[str], by: str) -> None:
    turns = sa.update(TurnRow).filter_by(session_id=session_id).where(tx.orm.among(TurnRow.id, replaced))
    tx.orm.run(turns.values(replaced_by=by))


def update(tx: Tx, turn: Turn, checkpoint: State) -> None:
    """Record progress. The turn's input is in the log by now."""
    tx.run(
        f"""UPDATE turns SET status = :status, outcome = :outcome, checkpoint = :checkpoint, {_SET_MEASURES},
               input = NULL
           WHERE session_id = :session_id AND id = :id""",
        session_id=turn.session_id,
        id=turn.id,
        status=turn.status.value,
        outcome=dumps_text(turn.outcome),
        checkpoint=_packed(checkpoint, turn),
        **_measures(turn),
    )


def mark_running(tx: Tx, session_id: str, turn_id: str) -> None:
    tx.orm.run(_change(session_id, turn_id, status="running").filter_by(status="queued"))


def abandon(tx: Tx, session_id: str, turn_id: str, status: Status, error: TurnError | None) -> bool:
    """End a turn that has no answer. Return False if it had ended already."""
    ending = _change(session_id, turn_id, status=status.value, error=error and dumps_text(error))
    return bool(tx.orm.run(ending.where(_UNFINISHED)))


def measure_abandoned(tx: Tx, turn: Turn) -> None:
    """Store the timing and version of a turn that ended without an answer, and count a failure."""
    tx.orm.run(_change(turn.session_id, turn.id, **_measures(turn)))
    if turn.counts_as_failure and turn.version is not None:
        session = select(SessionRow.profile, SessionRow.bucket).filter_by(id=turn.session_id)
        for row in tx.orm.rows(session):
            failed: Row = {
                "session_id": turn.session_id,
                "version": turn.version,
                "newest_epoch": turn.newest_epoch,
            }
            tx.orm.add(FailureRow(**row | failed))


def discard(tx: Tx, session_id: str, turn_id: str) -> None:
    tx.orm.run(delete(TurnRow).filter_by(session_id=session_id, id=turn_id))


def find(tx: Tx, session_id: str, turn_id: str) -> Turn | None:
    rows = tx.orm.rows(_BY_ID, {"session": session_id, "id": turn_id})
    return _from_row(tx, rows[0]) if rows else None


def error_before(tx: Tx, session_id: str, turn_id: str) -> TurnError | None:
    """Return the error of the turn that ran before this one."""
    earlier = (
        select(TurnRow.error)
        .filter_by(session_id=session_id)
        .where(ticket_of(session_id, turn_id) > TurnRow.ticket)
    )
    stored = tx.orm.first(earlier.order_by(col(TurnRow.ticket).desc()).limit(1))
    return None if stored is None else msgspec.json.decode(stored, type=TurnError)


def next_in_lineage(tx: Tx, lineage: str, turn_id: str) -> str | None:
    """Return the first turn that a session of this lineage began after that one."""
    first = select(func.min(TurnRow.id)).where(TurnRow.session_id == SessionRow.id, TurnRow.id > turn_id)
    # Spelled so that two indexes serve it.
    is_fork = and_(SessionRow.lineage == lineage, SessionRow.lineage != SessionRow.id)
    return tx.orm.first(
        select(func.min(first.scalar_subquery())).where(or_(SessionRow.id == lineage, is_fork))
    )


def by_key(tx: Tx, tenant: str, key: str) -> tuple[Turn, str] | None:
    """Return the turn that has this idempotency key, and the digest of its request."""
    sql = "SELECT session_id, id, request_digest FROM turns WHERE tenant = :tenant AND idempotency_key = :key"
    row = tx.one(sql, tenant=tenant, key=key)
    return (turn, row["request_digest"]) if row and (turn := find(tx, row["session_id"], row["id"])) else None


def hand_over(tx: Tx, failed: Turn, retry_id: str) -> None:
    """Give a failed turn's idempotency key to its retry, which has the same input."""
    cleared = {"idempotency_key": None, "input": None, "client_metadata": None}
    tx.orm.run(_change(failed.session_id, failed.id, replaced_by=retry_id, **cleared))


def is_followed(tx: Tx, session_id: str, turn_id: str) -> bool:
    """Return whether a later turn has stored a reply."""
    later = (
        select(TurnRow.id)
        .filter_by(session_id=session_id)
        .where(ticket_of(session_id, turn_id) < TurnRow.ticket)
    )
    return tx.orm.first(later.where(col(TurnRow.checkpoint).is_not(None)).limit(1)) is not None


def approval_ids(tx: Tx, session_id: str) -> frozenset[str]:
    asking = col(TurnRow.outcome).like('%"approvals":%')
    stored = tx.orm.all(select(TurnRow.outcome).where(TurnRow.session_id == session_id, asking))
    return frozenset(call.id for each in stored for call in msgspec.json.decode(each, type=Outcome).approvals)


def annotated(tx: Tx, session_id: str) -> list[Turn]:
    """Return the turns that have metadata or feedback, in the order in which they ran."""
    noted = col(TurnRow.score).is_not(None) | col(TurnRow.client_metadata).is_not(None)
    query = select(*_COLUMNS).filter_by(session_id=session_id).where(noted).order_by(col(TurnRow.ticket))
    return [_from_row(tx, row) for row in tx.orm.rows(query)]


def page(tx: Tx, session_id: str, after: str | None, limit: int, *, newest_first: bool = False) -> list[Turn]:
    """Return a page of turns in the order in which they ran, or its reverse. `after` is a turn's id."""
    ticket, edge = (
        col(TurnRow.ticket),
        func.coalesce(ticket_of(session_id, after), 2**62 if newest_first else 0),
    )
    beyond, order = (ticket < edge, ticket.desc()) if newest_first else (ticket > edge, ticket.asc())
    query = select(*_COLUMNS).filter_by(session_id=session_id).where(beyond).order_by(order).limit(limit)
    size = sum(
        func.coalesce(func.length(each), 0) for each in TurnRow.columns("outcome", "input", "client_metadata")
    )
    return tx.orm.page(query, size, lambda row: _from_row(tx, row))


def checkpoint(tx: Tx, session_id: str, turn_id: str) -> State | None:
    """Return the session's state when the turn ended, or None if it is unfinished or stored nothing."""
    query = select(*TurnRow.columns("id", "checkpoint", "version", "outcome")).filter_by(
        session_id=session_id, id=turn_id
    )
    rows = tx.orm.rows(query.where(~_UNFINISHED, col(TurnRow.checkpoint).is_not(None)))
    return _unpacked(rows[0]) if rows else None
