"""Removes the rows that only an erased session used. Those that others use stay, under no session's name."""

import secrets

from app.store.sharing import lists, pieces, trees
from app.store.sharing.spans import ENTRIES, MESSAGES, TRANSCRIPT, table_of
from app.store.tx import Row, Tx

_NOBODY = "erased_"


def release(tx: Tx, session_id: str) -> None:
    """The session's row must be locked."""
    lists.lock(tx, session_id, erasing=True)
    roots = tx.values("DELETE FROM shares WHERE session_id = :id RETURNING root", id=session_id)
    freed = {
        (writer, generation) for writer, generation in trees.release(tx, roots) if writer.startswith(_NOBODY)
    }

    used = tx.values("SELECT DISTINCT generation FROM nodes WHERE writer = :id", id=session_id)
    for generation in used:
        _sweep(tx, session_id, generation)
    for writer, generation in freed:
        _sweep(tx, writer, generation)

    # An import may bring the session's id back, and must then find none of its old rows.
    names = {"id": session_id, "nobody": _NOBODY + secrets.token_hex(12)}
    for table in (ENTRIES, MESSAGES):
        if used:
            tx.run(
                f"""UPDATE {table.name} SET session_id = :nobody
                    WHERE session_id = :id AND {table.generation(table.name)} IN :used""",
                used=used,
                **names,
            )
        sql = f"DELETE FROM {table.name} WHERE session_id = :id RETURNING pieces"
        pieces.release(tx, tx.values(sql, id=session_id))
    tx.run("UPDATE nodes SET writer = :nobody, digest = NULL WHERE writer = :id", **names)


def _sweep(tx: Tx, writer: str, generation: int) -> None:
    """Delete the rows that no span covers."""
    table, names = table_of(generation), {"writer": writer, "generation": generation}
    spans = tx.all(
        """SELECT start, stop, labelled FROM nodes WHERE writer = :writer AND generation = :generation
           ORDER BY start""",
        **names,
    )
    own = f"session_id = :writer AND {table.generation(table.name)} = :generation"
    places = set(tx.values(f"SELECT {table.place} FROM {table.name} WHERE {own}", **names))
    if unused := places - _covered(spans):
        sql = f"DELETE FROM {table.name} WHERE {own} AND {table.place} IN :unused RETURNING pieces"
        pieces.release(tx, tx.values(sql, unused=list(unused), **names))
    if generation == TRANSCRIPT and spans:
        # Who shares only a message's words has no use for its turn and its time.
        tx.run(
            """UPDATE messages SET turn_id = NULL, created_at = 0
               WHERE session_id = :writer AND number IN :bare AND created_at <> 0""",
            writer=writer,
            bare=list(places - unused - _covered([span for span in spans if not span["labelled"]])),
        )


def _covered(spans: list[Row]) -> set[int]:
    """The spans are in the order of their starts."""
    covered: set[int] = set()
    reached = 0
    for span in spans:
        covered.update(range(max(span["start"], reached), span["stop"]))
        reached = max(reached, span["stop"])
    return covered
