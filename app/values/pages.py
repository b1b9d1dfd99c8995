"""Bounds a page of a list by its size as well as by its `limit`."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")

PAGE_CHARACTERS = 8 * 1024 * 1024


class EndedEarly(list[T]):
    """Rows that were cut short because they are large. The last one only shows that there are more."""


def worth_reading(sizes: Sequence[int]) -> int | None:
    """Return how many rows to read if their sizes end the page early, and otherwise None."""
    ends = (count for count, total in enumerate(accumulate(sizes), 1) if total >= PAGE_CHARACTERS)
    shown = next(ends, len(sizes))
    return shown + 1 if shown + 1 < len(sizes) else None


def as_page(rows: Iterable[T], count: int | None) -> list[T]:
    """List the rows, as `EndedEarly` if `worth_reading` returned a `count` for them."""
    return list(rows) if count is None else EndedEarly(rows)


def split(rows: Sequence[T], limit: int) -> tuple[Sequence[T], bool]:
    """Return the rows to show, of those that were read with `limit + 1`, and whether there are more."""
    if isinstance(rows, EndedEarly) and len(rows) > 1:
        limit = min(limit, len(rows) - 1)
    return rows[:limit], len(rows) > limit
