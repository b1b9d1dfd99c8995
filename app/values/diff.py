"""Compares two lists of lines in near-linear time, where difflib alone can take quadratic time or more.

This is patience diff: lines that stand once in each list are matched first, then the gaps between them.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

MAX_DEPTH = 6
"""Of gaps within gaps. Each level reads every line at most once, and a deeper gap counts as replaced."""


class LineMatcher(SequenceMatcher[str]):
    """difflib's opcodes and hunks, on matches that are found another way."""

    def __init__(self, before: Sequence[str], after: Sequence[str]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[Match]:
        ends = len(self._before), len(self._after)
        blocks: list[list[int]] = []
        for old, new in self._pairs(range(ends[0]), range(ends[1]), MAX_DEPTH):
            if blocks and old - blocks[-1][0] == new - blocks[-1][1] == blocks[-1][2]:
                blocks[-1][2] += 1
            else:
                blocks.append([old, new, 1])
        return [*map(Match._make, blocks), Match(*ends, 0)]

    def _pairs(self, old: range, new: range, depth: int) -> Iterator[tuple[int, int]]:
        """The positions of the lines that both stretches keep, in order."""
        head = self._shared(old, new)
        yield from zip(old[:head], new[:head], strict=True)
        tail = self._shared(old[head:][::-1], new[head:][::-1])
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        if depth and old and new and (anchors := _longest_rising(self._candidates(old, new))):
            old_start, new_start = old.start, new.start
            for old_at, new_at in anchors:
                if old_start < old_at and new_start < new_at:
                    yield from self._pairs(range(old_start, old_at), range(new_start, new_at), depth - 1)
                yield old_at, new_at
                old_start, new_start = old_at + 1, new_at + 1
            yield from self._pairs(range(old_start, old.stop), range(new_start, new.stop), depth - 1)
        yield from ((old.stop + offset, new.stop + offset) for offset in range(tail))

    def _shared(self, old: range, new: range) -> int:
        for count, (old_at, new_at) in enumerate(zip(old, new, strict=False)):
            if self._before[old_at] != self._after[new_at]:
                return count
        return min(len(old), len(new))

    def _candidates(self, old: range, new: range) -> list[tuple[int, int]]:
        """Lines that stand once on each side. Failing those, a line's nth place on one side and the other."""
        before, after = _places(self._before, old), _places(self._after, new)
        shared = [(places, after[line]) for line, places in before.items() if line in after]
        unique = [(ours, theirs) for ours, theirs in shared if len(ours) == len(theirs) == 1]
        return sorted(pair for ours, theirs in unique or shared for pair in zip(ours, theirs, strict=False))


def unified_diff(old: str, new: str, old_name: str, new_name: str) -> str:
    """Empty if the texts are equal."""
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
    """A hunk's lines. None is empty, since even an empty text has one line."""
    return str(end) if end - start == 1 else f"{start + 1},{end - start}"


def _places(lines: Sequence[str], stretch: range) -> dict[str, list[int]]:
    places = defaultdict(list)
    for position in stretch:
        places[lines[position]].append(position)
    return places


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs whose second positions rise, as their first ones do already."""
    lowest_ends: list[int] = []
    lengths = []
    for _, position in pairs:
        length = bisect_left(lowest_ends, position)
        lowest_ends[length : length + 1] = [position]
        lengths.append(length)
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(lowest_ends) - 1 - len(chosen):
            chosen.append(pair)
    return chosen[::-1]
