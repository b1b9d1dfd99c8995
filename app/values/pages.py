"""A page of a list is bounded by its bytes as well as by its `limit`."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")

PAGE_CHARACTERS = 8 * 1024 * 1024


class EndedEarly(list[T]):
    """Fewer rows than were asked for, because they are large. The last shows only that there are more."""


def worth_reading(sizes: Sequence[int]) -> int | None:
    """How many rows to read for a page that has to end early. None if it need not."""
    ends = (count for count, total in enumerate(accumulate(sizes), 1) if total >= PAGE_CHARACTERS)
    shown = next(ends, len(sizes))
    return shown + 1 if shown + 1 < len(sizes) else None


def as_page(rows: Iterable[T], count: int | None) -> list[T]:
    """`count` is what `worth_reading` said."""
    return list(rows) if count is None else EndedEarly(rows)


def split(rows: Sequence[T], limit: int) -> tuple[Sequence[T], bool]:
    """The rows to show, of those that were read with `limit + 1`, and whether there are more."""
    if isinstance(rows, EndedEarly) and len(rows) > 1:
        limit = min(limit, len(rows) - 1)
    return rows[:limit], len(rows) > limit
