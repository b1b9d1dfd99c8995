"""Stores a message's text once: in the log, to which the transcript's row then points.

A row points only to an entry that its session's log has, and a log loses nothing until its session is erased.
An erasure first copies the text back into the rows that stay because other sessions share them.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlmodel import Integer, cast, col, func, select, update

from app.store.sharing import pieces
from app.store.sharing.trees import digest_of_entry
from app.store.tables import EntryRow, MessageRow
from app.store.tx import Row, Tx
from app.values.base import dumps
from app.values.messages import Entry

_LEAST_CHARACTERS = 200
"""A shorter text stays in its row, where it takes little more room than a pointer."""
_GAP = "\x1a"
"""Stands in `said` where the text was. JSON never holds a bare control character."""
_IN_ITS_ROW = {"entry": None, "text_start": None, "text_size": None}


class _Decoded(FunctionElement[str]):
    type = Text()
    inherit_cache = True


@compiles(_Decoded)
def _decode(element: _Decoded, compiler: SQLCompiler, **options: Any) -> str:
    template = "CAST({} AS TEXT)" if compiler.dialect.name == "sqlite" else "convert_from({}, 'UTF8')"
    return template.format(compiler.process(element.clauses, **options))


_POINTS = col(MessageRow.entry).is_not(None)
_STRETCH = func.substr(
    EntryRow.fragment, cast(MessageRow.text_start, Integer) + 1, cast(MessageRow.text_size, Integer)
)
_TEXT = (
    select(_Decoded(_STRETCH))
    .where(_POINTS, EntryRow.digest == MessageRow.entry, EntryRow.tenant == MessageRow.tenant)
    .limit(1)
    .correlate(MessageRow)
    .scalar_subquery()
)
SAID = func.coalesce(func.replace(MessageRow.said, _GAP, _TEXT), MessageRow.said).label("said")
"""A row's message with its text. One statement reads both, so that no erasure can come between them."""
SIZE = (func.length(MessageRow.said) + func.coalesce(MessageRow.text_size, 0)).label("size")


def columns(said: bytes, text: str, entries: Sequence[Entry]) -> Row:
    """Return the columns for an encoded message, which point to its `text` if one of the entries has that."""
    if entries and _LEAST_CHARACTERS <= len(text) < pieces.LEAST_BYTES:
        encoded = dumps(text)[1:-1]
        for entry in entries:
            # A longer fragment may be stored in pieces.
            if len(entry.fragment) < pieces.LEAST_BYTES and (start := entry.fragment.find(encoded)) >= 0:
                rest = said.replace(encoded, _GAP.encode(), 1).decode()
                pointer = {"entry": digest_of_entry(entry), "text_start": start, "text_size": len(encoded)}
                return {"said": rest, **pointer}
    return {"said": said.decode(), **_IN_ITS_ROW}


def put_back(tx: Tx, session_id: str) -> None:
    """Give the session's rows their text, so that they no longer need its log."""
    pointing = update(MessageRow).filter_by(session_id=session_id).where(_POINTS)
    tx.orm.run(pointing.values(said=SAID.element, **_IN_ITS_ROW))
