"""Which running sessions really got each epoch, and what the notes that told them cost."""

from app.store.tx import Tx
from app.values.rollouts import Cost

COVERS = """scope IN (sessions.id, '/' || sessions.profile) AND mode <> 'new_sessions'
    AND sessions.bucket + 0.5 < percent * 100"""
"""Whether a row of `epochs` is meant for a running session."""
_CROSSED = f"{COVERS} AND number > :after AND number <= :epoch"


def record(tx: Tx, session_id: str, ticket: int, after: int, epoch: int) -> None:
    """A session went from one epoch to another. It skipped those that another version had overtaken."""
    tx.run(
        f"""INSERT INTO uptakes (epoch, session_id, ticket)
            SELECT number, sessions.id, :ticket FROM sessions JOIN epochs ON {_CROSSED}
            WHERE sessions.id = :session_id AND number > (
                SELECT COALESCE(max(number), 0) FROM epochs WHERE {_CROSSED}
                    AND epochs.version <> (SELECT version FROM epochs WHERE number = :epoch))
            ON CONFLICT DO NOTHING""",
        session_id=session_id,
        ticket=ticket,
        after=after,
        epoch=epoch,
    )


def take_back(tx: Tx, session_id: str, ticket: int) -> None:
    """A turn that failed has put its session back as it was."""
    sql = "DELETE FROM uptakes WHERE session_id = :session_id AND ticket = :ticket"
    tx.run(sql, session_id=session_id, ticket=ticket)


def add_note(tx: Tx, session_id: str, epoch: int, cost: Cost) -> None:
    tx.run(
        """UPDATE uptakes SET note_tokens = note_tokens + :tokens, note_usd = COALESCE(note_usd, 0) + :usd
           WHERE session_id = :session_id AND epoch = :epoch""",
        session_id=session_id,
        epoch=epoch,
        tokens=cost.tokens,
        usd=cost.usd,
    )


def count(tx: Tx, epoch: int) -> tuple[int, int]:
    """The sessions that have got the epoch, and those that are in the turn that brings it."""
    [row] = tx.all(
        """SELECT COUNT(*) AS found, COUNT(*) FILTER (WHERE ticket = fence) AS under_way
           FROM uptakes JOIN sessions ON sessions.id = session_id WHERE uptakes.epoch = :epoch""",
        epoch=epoch,
    )
    return row["found"] - row["under_way"], row["under_way"]


def cost_of_notes(tx: Tx, epoch: int) -> Cost:
    [row] = tx.all(
        """SELECT COUNT(*) AS notes, COUNT(note_usd) AS priced,
               SUM(note_tokens) AS tokens, SUM(note_usd) AS usd
           FROM uptakes WHERE epoch = :epoch AND note_tokens > 0""",
        epoch=epoch,
    )
    return Cost(int(row["tokens"] or 0), row["usd"] or 0.0 if row["priced"] == row["notes"] else None)
