"""Compares two lists of lines with RapidFuzz, since difflib stalls on a long text with many changes."""

from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

from rapidfuzz.distance import Indel, Postfix, Prefix

WINDOW_LINES = 10_000
"""RapidFuzz takes quadratic time and holds the interpreter's lock, so it compares a moving window.
Where half a window of lines is added or removed, the diff is right, but may not be the shortest."""


class LineMatcher(SequenceMatcher[str]):
    """Gives difflib's opcodes and hunks for the matches that RapidFuzz finds."""

    def __init__(self, before: Sequence[str], after: Sequence[str]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for old, new, size in _equal_runs(self._before, self._after):
            if blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == (old, new):
                blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + size)
            elif size:
                blocks.append(Match(old, new, size))
        return [*blocks, Match(len(self._before), len(self._after), 0)]


def _equal_runs(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Yield where each run of unchanged lines starts on both sides, and its length."""
    old = new = Prefix.similarity(before, after)
    tail = Postfix.similarity(before[old:], after[new:])
    before, after = before[: len(before) - tail], after[: len(after) - tail]
    yield 0, 0, old
    while old < len(before) and new < len(after):
        for step in Indel.opcodes(before[old : old + WINDOW_LINES], after[new : new + WINDOW_LINES]):
            if step.tag == "equal":
                yield old + step.src_start, new + step.dest_start, step.src_end - step.src_start
            if max(step.src_end, step.dest_end) > WINDOW_LINES // 2:
                break  # later lines may have their match beyond the window, so the next one starts here
        old, new = old + step.src_end, new + step.dest_end
    yield len(before), len(after), tail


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


def shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    """Return how many items the two have in common at their start."""
    if new[: len(old)] == old:
        return len(old)
    differences = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a is not b and a != b)
    return next(differences, min(len(old), len(new)))
