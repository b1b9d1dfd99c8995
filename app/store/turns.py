"""Turn rows."""

from collections.abc import Sequence

import msgspec

from app.store import transcript
from app.store.sessions import OF_LINEAGE, decode_state
from app.store.tx import Row, Tx, take
from app.values.base import dumps_text
from app.values.sessions import Session, State
from app.values.turns import Feedback, Outcome, Status, Turn, TurnError, TurnInput, TurnTiming

_TIMING = TurnTiming.__struct_fields__
_MEASURES = ("version", "newest_epoch", *_TIMING)
_SET_MEASURES = ", ".join(f"{name} = :{name}" for name in _MEASURES)
_COLUMNS = f"""id, session_id, status, created_at, outcome, error, input, {", ".join(_MEASURES)},
    client_metadata, score, comment, replaced_by"""
_UNFINISHED = "status IN ('queued', 'running')"


def _from_row(tx: Tx, row: Row) -> Turn:
    outcome = msgspec.json.decode(row["outcome"], type=Outcome)
    replies = (
        transcript.replies(tx, row["session_id"], *outcome.message_range) if outcome.message_range else []
    )
    return Turn(
        id=row["id"],
        session_id=row["session_id"],
        status=Status(row["status"]),
        created_at=row["created_at"],
        outcome=outcome,
        error=row["error"] and msgspec.json.decode(row["error"], type=TurnError),
        input=row["input"] and msgspec.json.decode(row["input"], type=TurnInput),
        text="\n\n".join(replies),
        version=row["version"],
        newest_epoch=row["newest_epoch"],
        timing=None if row["total_ms"] is None else take(row, TurnTiming),
        metadata=msgspec.json.decode(row["client_metadata"] or "{}"),
        feedback=None if row["score"] is None else take(row, Feedback),
        replaced_by=row["replaced_by"],
    )


def _measures(turn: Turn) -> dict[str, object]:
    timing = msgspec.structs.asdict(turn.timing) if turn.timing else dict.fromkeys(_TIMING)
    return {"version": turn.version, "newest_epoch": turn.newest_epoch, **timing}


def _packed(state: State) -> str:
    """Every turn stores this, so it leaves out what the row and the baseline already say."""
    repeated = state.baseline is not None and state.baseline.prefix == state.prefix
    return dumps_text(state.replace(last_turn=None, prefix=None if repeated else state.prefix))


def _unpacked(stored: str, turn_id: str) -> State:
    state = decode_state(stored)
    return state.replace(last_turn=turn_id, prefix=state.prefix or (state.baseline and state.baseline.prefix))


def insert(tx: Tx, turn: Turn, ticket: int, tenant: str, key: str | None, digest: str | None) -> None:
    tx.run(
        """INSERT INTO turns (session_id, id, ticket, tenant, idempotency_key, request_digest, status,
               created_at, outcome, input, client_metadata)
           VALUES (:session_id, :id, :ticket, :tenant, :key, :digest, :status, :created_at, :outcome, :input,
               :metadata)""",
        session_id=turn.session_id,
        id=turn.id,
        ticket=ticket,
        tenant=key and tenant,
        key=key,
        digest=digest,
        status=turn.status.value,
        created_at=turn.created_at,
        outcome=dumps_text(turn.outcome),
        input=turn.input and dumps_text(turn.input),
        metadata=dumps_text(turn.metadata) if turn.metadata else None,
    )


def restore(tx: Tx, session: Session, imported: Sequence[Turn]) -> None:
    """Give a session that has run no turn these records, after those that it has."""
    sql = "UPDATE sessions SET tickets = tickets + :count WHERE id = :id RETURNING tickets"
    last = tx.value(sql, id=session.id, count=len(imported))
    for ticket, turn in enumerate(imported, last - len(imported) + 1):
        insert(tx, turn, ticket, session.tenant, None, None)
        if turn.feedback is not None:
            set_feedback(tx, session.id, turn.id, turn.feedback)


def set_feedback(tx: Tx, session_id: str, turn_id: str, feedback: Feedback) -> None:
    sql = "UPDATE turns SET score = :score, comment = :comment WHERE session_id = :session_id AND id = :id"
    tx.run(sql, session_id=session_id, id=turn_id, score=feedback.score, comment=feedback.comment)


def mark_replaced(tx: Tx, session_id: str, replaced: list[str], by: str) -> None:
    sql = "UPDATE turns SET replaced_by = :by WHERE session_id = :session_id AND id IN :replaced"
    tx.run(sql, session_id=session_id, replaced=replaced, by=by)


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
        checkpoint=_packed(checkpoint),
        **_measures(turn),
    )


def mark_running(tx: Tx, session_id: str, turn_id: str) -> None:
    tx.run(
        """UPDATE turns SET status = 'running'
           WHERE session_id = :session_id AND id = :id AND status = 'queued'""",
        session_id=session_id,
        id=turn_id,
    )


def abandon(tx: Tx, session_id: str, turn_id: str, status: Status, error: TurnError | None) -> bool:
    """End a turn short of its answer. False if it had ended already."""
    return bool(
        tx.run(
            f"""UPDATE turns SET status = :status, error = :error
                WHERE session_id = :session_id AND id = :id AND {_UNFINISHED}""",
            session_id=session_id,
            id=turn_id,
            status=status.value,
            error=error and dumps_text(error),
        )
    )


def measure_abandoned(tx: Tx, turn: Turn) -> None:
    """Keep the timing and version of a turn that ended short of its answer, and count a failure."""
    sql = f"UPDATE turns SET {_SET_MEASURES} WHERE session_id = :session_id AND id = :id"
    tx.run(sql, session_id=turn.session_id, id=turn.id, **_measures(turn))
    if turn.status is Status.FAILED and turn.version is not None:
        tx.run(
            """INSERT INTO failures (session_id, profile, version, newest_epoch)
               SELECT id, profile, :version, :newest_epoch FROM sessions WHERE id = :session_id""",
            session_id=turn.session_id,
            version=turn.version,
            newest_epoch=turn.newest_epoch,
        )


def discard(tx: Tx, session_id: str, turn_id: str) -> None:
    tx.run("DELETE FROM turns WHERE session_id = :session_id AND id = :id", session_id=session_id, id=turn_id)


def find(tx: Tx, session_id: str, turn_id: str) -> Turn | None:
    sql = f"SELECT {_COLUMNS} FROM turns WHERE session_id = :session_id AND id = :id"
    row = tx.one(sql, session_id=session_id, id=turn_id)
    return None if row is None else _from_row(tx, row)


def error_before(tx: Tx, session_id: str, turn_id: str) -> TurnError | None:
    """The error of the turn that ran before this one."""
    stored = tx.value(
        """SELECT error FROM turns WHERE session_id = :session_id AND ticket <
               (SELECT ticket FROM turns WHERE session_id = :session_id AND id = :id)
           ORDER BY ticket DESC LIMIT 1""",
        session_id=session_id,
        id=turn_id,
    )
    return None if stored is None else msgspec.json.decode(stored, type=TurnError)


def next_in_lineage(tx: Tx, lineage: str, turn_id: str) -> str | None:
    """The first turn that a session of this lineage began after that one."""
    sql = f"""SELECT MIN((SELECT MIN(id) FROM turns WHERE session_id = sessions.id AND id > :turn_id))
              FROM sessions WHERE {OF_LINEAGE}"""
    found: str | None = tx.value(sql, lineage=lineage, turn_id=turn_id)
    return found


def by_key(tx: Tx, tenant: str, key: str) -> tuple[Turn, str] | None:
    """The turn that has this idempotency key, and the digest of its request."""
    sql = f"SELECT {_COLUMNS}, request_digest FROM turns WHERE tenant = :tenant AND idempotency_key = :key"
    row = tx.one(sql, tenant=tenant, key=key)
    return None if row is None else (_from_row(tx, row), row["request_digest"])


def hand_over(tx: Tx, failed: Turn, retry_id: str) -> None:
    """Give a failed turn's idempotency key to its retry, which has the same input."""
    tx.run(
        """UPDATE turns SET idempotency_key = NULL, input = NULL, client_metadata = NULL, replaced_by = :retry
           WHERE session_id = :session_id AND id = :id""",
        session_id=failed.session_id,
        id=failed.id,
        retry=retry_id,
    )


def is_followed(tx: Tx, session_id: str, turn_id: str) -> bool:
    """Whether a later turn has stored a reply."""
    sql = """SELECT 1 FROM turns WHERE session_id = :session_id AND checkpoint IS NOT NULL
             AND ticket > (SELECT ticket FROM turns WHERE session_id = :session_id AND id = :id) LIMIT 1"""
    return tx.value(sql, session_id=session_id, id=turn_id) is not None


def approval_ids(tx: Tx, session_id: str) -> frozenset[str]:
    sql = "SELECT outcome FROM turns WHERE session_id = :session_id AND outcome LIKE :asking"
    stored = tx.values(sql, session_id=session_id, asking='%"approvals":%')
    return frozenset(call.id for each in stored for call in msgspec.json.decode(each, type=Outcome).approvals)


def annotated(tx: Tx, session_id: str) -> list[Turn]:
    """The turns that have metadata or feedback, in the order in which they ran."""
    sql = f"""SELECT {_COLUMNS} FROM turns WHERE session_id = :session_id
              AND (score IS NOT NULL OR client_metadata IS NOT NULL) ORDER BY ticket"""
    return [_from_row(tx, row) for row in tx.all(sql, session_id=session_id)]


def page(tx: Tx, session_id: str, after: str | None, limit: int, *, newest_first: bool = False) -> list[Turn]:
    """By the order in which they ran. `after` is a turn's id."""
    beyond, edge, order = ("<", 2**62, "DESC") if newest_first else (">", 0, "ASC")
    return tx.page(
        _COLUMNS,
        "LENGTH(outcome) + COALESCE(LENGTH(input), 0) + COALESCE(LENGTH(client_metadata), 0)",
        f"""FROM turns WHERE session_id = :session_id AND ticket {beyond}
                COALESCE((SELECT ticket FROM turns WHERE session_id = :session_id AND id = :after), {edge})
            ORDER BY ticket {order} LIMIT :limit""",
        lambda row: _from_row(tx, row),
        session_id=session_id,
        after=after,
        limit=limit,
    )


def checkpoint(tx: Tx, session_id: str, turn_id: str) -> State | None:
    """The session's state when the turn ended; None if the turn is unfinished or committed nothing."""
    sql = f"SELECT checkpoint FROM turns WHERE session_id = :session_id AND id = :id AND NOT {_UNFINISHED}"
    stored = tx.value(sql, session_id=session_id, id=turn_id)
    return None if stored is None else _unpacked(stored, turn_id)
