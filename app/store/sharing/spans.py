"""Spans: neighbouring rows that one session wrote, and their place in a list that refers to them."""

from collections.abc import Iterable
from typing import Any, Self

from sqlalchemy import ColumnElement
from sqlmodel import and_

from app.store.tables import EntryRow, MessageRow
from app.store.tx import Row
from app.values.base import Value

TRANSCRIPT = -1
"""Stands in for the generation, where the list is a transcript and not a log."""
END = 2**62


class Table(Value):
    """Describes the table that holds the rows of a log or of a transcript."""

    model: type[EntryRow | MessageRow]
    place: str
    """The column that numbers the rows."""
    content: str
    """The column that has the text."""
    columns: tuple[str, ...]
    """All that a reader gets, besides the place."""
    large: str
    """The column of bytes whose long stretches are kept as pieces."""
    bulk: tuple[str, ...] = ()
    """Columns, often NULL, that are written with the row and read only when asked for."""
    pointer: tuple[str, ...] = ()
    """Columns that say where a part of the content is, if the row does not hold it."""

    def size(self, row: Row) -> int:
        return len(row[self.content]) + sum([len(row[name] or b"") for name in self.bulk])

    @property
    def written(self) -> list[str]:
        """The columns that a new row is given."""
        generation = ["generation"] * (self.model is EntryRow)
        return ["session_id", *generation, self.place, "digest", *self.columns, *self.bulk, *self.pointer]

    def in_list(self, writer: Any, generation: Any, alias: Any = None) -> ColumnElement[bool]:
        """Return the condition that a row of this table, or of its `alias`, is in one writer's list."""
        rows: Any = alias or self.model
        return and_(rows.session_id == writer, self.model is MessageRow or rows.generation == generation)


ENTRIES = Table(EntryRow, "position", "fragment", ("role", "tokens", "fragment", "pieces"), large="fragment")
MESSAGES = Table(
    MessageRow,
    "number",
    "said",
    ("turn_id", "created_at", "said"),
    large="attached",
    bulk=("attached", "pieces"),
    pointer=("entry", "text_start", "text_size"),
)


def table_of(generation: int) -> Table:
    return MESSAGES if generation == TRANSCRIPT else ENTRIES


class Label(Value, array_like=True):
    """The first number, turn and time that a list gives to rows of which it shares only the content."""

    number: int
    turn_id: str | None = None
    created_at: float | None = None


class Span(Value):
    writer: str
    generation: int
    start: int
    stop: int
    """The place after the last row, in the writer's list."""
    number: int
    """The first row's place in the list that refers to it."""
    label: Label | None = None
    """Without one, the rows keep their own numbers, turns and times, as in a fork's transcript."""
    node: int = 0
    """Where it is stored, if it was read from a tree."""
    clipped: bool = False
    """Whether it is only a part of that node."""

    @property
    def size(self) -> int:
        return self.stop - self.start

    def within(self, low: int, high: int) -> Self:
        """Return the part whose numbers are from `low` to just before `high`. Its size may be 0 or less."""
        head, tail = max(low - self.number, 0), max(self.number + self.size - high, 0)
        if not head and not tail:
            return self
        return self.replace(
            start=self.start + head, stop=self.stop - tail, number=self.number + head, clipped=True
        )


def joined(spans: Iterable[Span]) -> list[Span]:
    """Make one span of those that follow each other both where they were written and in their list."""
    result: list[Span] = []
    for span in spans:
        last = result[-1] if result else None
        if (
            last is not None
            and (last.writer, last.generation, last.stop) == (span.writer, span.generation, span.start)
            and (last.number + last.size, last.label) == (span.number, span.label)
        ):
            result[-1] = last.replace(stop=span.stop)
        else:
            result.append(span)
    return result
