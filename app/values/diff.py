"""Compares two lists of lines with RapidFuzz, since difflib stalls on a long text with many changes."""

from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import pairwise

from rapidfuzz.distance import Editops, Indel, Postfix, Prefix

MAX_LINES_AT_ONCE = 10_000
"""RapidFuzz takes quadratic time and holds the interpreter's lock, so more lines are compared in pieces.
The diff is then still right, but may not be the shortest."""


class LineMatcher(SequenceMatcher[str]):
    """Gives difflib's opcodes and hunks for the matches that RapidFuzz finds."""

    def __init__(self, before: Sequence[str], after: Sequence[str]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[Match]:
        edits = Editops([*_edits(self._before, self._after)], len(self._before), len(self._after))  # type: ignore[arg-type]
        return [Match(block.a, block.b, block.size) for block in edits.as_matching_blocks()]


def _edits(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Yield each line's deletion or insertion, with its position on both sides."""
    head = Prefix.similarity(before, after)
    tail = Postfix.similarity(before[head:], after[head:])
    sizes = len(before) - head - tail, len(after) - head - tail
    pieces = max(sizes) // MAX_LINES_AT_ONCE + 1
    borders = [[head + size * piece // pieces for size in sizes] for piece in range(pieces + 1)]
    for (old, new), (old_end, new_end) in pairwise(borders):
        for edit in Indel.editops(before[old:old_end], after[new:new_end]):
            yield edit.tag, old + edit.src_pos, new + edit.dest_pos


def unified_diff(old: str, new: str, old_name: str, new_name: str) -> str:
    """Return the unified diff of two texts, which is empty if they are equal."""
    before, after = old.split("\n"), new.split("\n")
    lines = []
    for hunk in LineMatcher(before, after).get_grouped_opcodes():
        lines.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n")
        for action, start, end, new_start, new_end in hunk:
            if action == "equal":
                lines += [f" {line}\n" for line in before[start:end]]
            else:
                lines += [f"-{line}\n" for line in before[start:end]]
                lines += [f"+{line}\n" for line in after[new_start:new_end]]
    return f"--- {old_name}\n+++ {new_name}\n{''.join(lines)}" if lines else ""


def _span(start: int, end: int) -> str:
    """Format a hunk's range of lines. No range is empty, since even an empty text has one line."""
    return str(end) if end - start == 1 else f"{start + 1},{end - start}"
