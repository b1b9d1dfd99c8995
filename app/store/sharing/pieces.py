"""Keeps the long stretches of a row, such as a file, apart from it and once for each tenant.

So a message that differs from an earlier one in its time or its words does not store its file again. A piece
counts the rows that use it, and goes with the last of them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from sqlmodel import delete, insert, select, update

from app.store.sharing.trees import digest_of
from app.store.tables import PieceDataRow, PieceRow
from app.store.tx import Row, Tx
from app.values.base import dumps_text

LEAST_BYTES = 32 * 1024
"""A shorter stretch stays in its row."""

_places = msgspec.json.Decoder(list[tuple[int, str]]).decode
"""A row's `pieces`: where each belongs in what is left of the row, and its id."""


def taken_out(tx: Tx, tenant: str, data: bytes, stretches: Iterable[range]) -> tuple[bytes, str]:
    """Store these stretches of `data` as pieces. Return the rest of it, and the row's `pieces`."""
    view, rest, places, reached = memoryview(data), bytearray(), [], 0
    for stretch in stretches:
        rest += view[reached : stretch.start]
        piece, reached = view[stretch.start : stretch.stop], stretch.stop
        piece_id = digest_of(f"{digest_of(piece)} {tenant}".encode())
        if not _count(tx, piece_id, +1):
            tx.orm.add(PieceRow(id=piece_id, uses=1))
            tx.orm.run(insert(PieceDataRow), {"id": piece_id, "data": piece})
        places.append((len(rest), piece_id))
    return bytes(rest + view[reached:]), dumps_text(places)


def put_back(tx: Tx, rows: list[Row], column: str) -> list[Row]:
    """Return the rows with `column` made whole, leaving out any that was erased while it was being read."""
    cut = [(row, _places(row["pieces"])) for row in rows if row["pieces"]]
    if not cut:
        return rows
    ids = list({piece_id for _, places in cut for _, piece_id in places})
    data = dict(
        tx.orm.all(select(PieceDataRow.id, PieceDataRow.data).where(tx.orm.among(PieceDataRow.id, ids)))
    )
    for row, places in cut:
        if all(piece_id in data for _, piece_id in places):
            rest, parts, reached = row[column], list[bytes](), 0
            for offset, piece_id in places:
                parts += (rest[reached:offset], data[piece_id])
                reached = offset
            row[column], row["pieces"] = b"".join([*parts, rest[reached:]]), None
    return [row for row in rows if not row["pieces"]]


def release(tx: Tx, of_deleted_rows: Sequence[str | None]) -> None:
    """Drop the deleted rows' uses of pieces, and unused pieces. The tenant's erasure lock must be held."""
    lost = Counter(piece_id for pieces in of_deleted_rows if pieces for _, piece_id in _places(pieces))
    for piece_id, uses in lost.items():
        _count(tx, piece_id, -uses)
    if lost:
        tx.orm.run(delete(PieceRow).filter_by(uses=0).where(tx.orm.among(PieceRow.id, list(lost))))


def _count(tx: Tx, piece_id: str, uses: int) -> bool:
    """Add to a piece's uses. Return False if there is no such piece."""
    return bool(tx.orm.run(update(PieceRow).filter_by(id=piece_id).values(uses=PieceRow.uses + uses)))
