"""Records which running sessions got each epoch, and what the notes that told them cost."""

from collections.abc import Iterable

from sqlmodel import Double, col, delete, func, literal, select, update

from app.store.tables import SessionRow, UptakeRow
from app.store.tx import Tx
from app.values.rollouts import Cost


def record(tx: Tx, session_id: str, ticket: int, epochs: Iterable[int]) -> None:
    if rows := [{"epoch": epoch, "session_id": session_id, "ticket": ticket} for epoch in epochs]:
        tx.orm.run(tx.orm.insert(UptakeRow).values(rows).on_conflict_do_nothing())


def take_back(tx: Tx, session_id: str, ticket: int) -> None:
    """Delete what was recorded under this ticket, whose turn failed and restored the session."""
    tx.orm.run(delete(UptakeRow).filter_by(session_id=session_id, ticket=ticket))


def add_note(tx: Tx, session_id: str, epoch: int, cost: Cost) -> None:
    tokens, usd = (
        col(UptakeRow.note_tokens) + cost.tokens,
        func.coalesce(UptakeRow.note_usd, 0) + literal(cost.usd, Double),
    )
    uptake = update(UptakeRow).filter_by(session_id=session_id, epoch=epoch)
    tx.orm.run(uptake.values(note_tokens=tokens, note_usd=usd))


def count(tx: Tx, epoch: int) -> tuple[int, int]:
    """Count the sessions that have got the epoch, and those that are in the turn that brings it."""
    counts = select(func.count(), func.count().filter(col(UptakeRow.ticket) == SessionRow.fence))
    [(found, under_way)] = tx.orm.all(counts.join_from(UptakeRow, SessionRow).where(UptakeRow.epoch == epoch))
    return found - under_way, under_way


def cost_of_notes(tx: Tx, epoch: int) -> Cost:
    tokens, usd = col(UptakeRow.note_tokens), col(UptakeRow.note_usd)
    query = select(func.count() - func.count(usd), func.sum(tokens), func.sum(usd))
    [(unpriced, all_tokens, all_usd)] = tx.orm.all(query.where(UptakeRow.epoch == epoch, tokens > 0))
    return Cost(int(all_tokens or 0), None if unpriced else all_usd or 0.0)
