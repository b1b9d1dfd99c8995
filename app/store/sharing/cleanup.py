"""Removes the rows that only an erased session used. Those that others use stay, under no session's name."""

import secrets

from sqlalchemy import ColumnElement
from sqlmodel import col, delete, select, update

from app.store.sharing import lists, pieces, texts, trees
from app.store.sharing.spans import TRANSCRIPT, table_of
from app.store.tables import EntryRow, MessageRow, NodeRow, ShareRow
from app.store.tx import Row, Tx

_NOBODY = "erased_"


def release(tx: Tx, session_id: str) -> None:
    """Erase the session's log and transcript, apart from shared rows. Its row must be locked."""
    lists.lock(tx, session_id, erasing=True)
    roots = tx.orm.values(delete(ShareRow).filter_by(session_id=session_id).returning(col(ShareRow.root)))
    freed = {
        (writer, generation) for writer, generation in trees.release(tx, roots) if writer.startswith(_NOBODY)
    }

    used = tx.orm.values(select(NodeRow.generation).filter_by(writer=session_id).distinct())
    for generation in sorted(used):  # the transcript comes first, while the log still has its texts
        _sweep(tx, session_id, generation)
        if generation == TRANSCRIPT:
            texts.put_back(tx, session_id)
    for writer, generation in freed:
        _sweep(tx, writer, generation)

    # An import may bring the session's id back, and must then find none of its old rows.
    nobody = _NOBODY + secrets.token_hex(12)
    for generation in used:
        table = table_of(generation)
        tx.orm.run(update(table.model).where(table.in_list(session_id, generation)).values(session_id=nobody))
    for model in (EntryRow, MessageRow):
        _delete(tx, model, col(model.session_id) == session_id)
    tx.orm.run(update(NodeRow).filter_by(writer=session_id).values(writer=nobody, digest=None))


def _sweep(tx: Tx, writer: str, generation: int) -> None:
    """Delete the rows that no span covers."""
    table = table_of(generation)
    spans = tx.orm.rows(
        select(NodeRow.start, NodeRow.stop, NodeRow.labelled)
        .filter_by(writer=writer, generation=generation)
        .order_by(col(NodeRow.start))
    )
    own, place = table.in_list(writer, generation), getattr(table.model, table.place)
    places = set(tx.orm.values(select(place).where(own)))
    if unused := places - _covered(spans):
        _delete(tx, table.model, own & tx.orm.among(place, list(unused)))
    if generation == TRANSCRIPT and spans:
        # A list that shares only a message's content needs neither its turn nor its time.
        bare = list(places - unused - _covered([span for span in spans if not span["labelled"]]))
        dated = update(MessageRow).where(own, tx.orm.among(place, bare), col(MessageRow.created_at) != 0)
        tx.orm.run(dated.values(turn_id=None, created_at=0))


def _delete(tx: Tx, model: type[EntryRow | MessageRow], which: ColumnElement[bool]) -> None:
    pieces.release(tx, tx.orm.values(delete(model).where(which).returning(col(model.pieces))))


def _covered(spans: list[Row]) -> set[int]:
    """Return the places that the spans cover. They must be in the order of their starts."""
    covered: set[int] = set()
    reached = 0
    for span in spans:
        covered.update(range(max(span["start"], reached), span["stop"]))
        reached = max(reached, span["stop"])
    return covered
