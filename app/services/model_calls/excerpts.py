"""Quotes what differs between two pieces of JSON text, word by word, in a size that the ledger can keep."""

import re
from collections.abc import Iterator

from app.values.diff import LineMatcher
from app.values.parity import Excerpt, Run

MAX_COMPARED = 128 * 1024
"""At most this many bytes of each side are compared, from the first difference on."""
MAX_REWORDED = 20_000
"""Where more characters than this differ in every sentence, they count as replaced."""

_MARGIN = 2000
_CONTEXT = 60
_LEAST_SHARED = 12
"""Fewer characters in common than this are a coincidence, and read better as part of the change."""
_SENTENCE_ENDS = ("\n", ". ", "\N{IDEOGRAPHIC FULL STOP}", "},", '":"')
_WORD = re.compile(r"\w+|.", re.DOTALL)

_Stretch = tuple[str, str]
"""The old and the new text of one place."""


def shared_start(one: bytes, other: bytes) -> int:
    """Return how many bytes both begin with."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def excerpt(before: bytes, after: bytes, size: int) -> Excerpt:
    """Quote each change in order, with a little of the text around it, in about `size` characters."""
    start = max(shared_start(before, after) - _MARGIN, 0)
    before, after = before[start:], after[start:]
    end = max(shared_start(before[::-1], after[::-1]) - 2 * _MARGIN, 0)
    sides = [side[: len(side) - end] for side in (before, after)]
    stretches = _aligned(*(_sentences(side[:MAX_COMPARED]) for side in sides))
    partial = max(map(len, sides)) > MAX_COMPARED
    if partial and sum(old != new for old, new in stretches[:-1]):
        stretches.pop()  # both sides were cut, so the last stretch proves nothing

    runs: list[Run] = []
    room = size
    for old, new in _joined(_by_word(stretches)):
        if old == new:
            found = [Run("same", _shortened(old, _CONTEXT if runs else 0, _CONTEXT))]
        elif room > 0:
            found = [Run("removed", _shortened(old, size // 6)), Run("added", _shortened(new, size // 6))]
        else:
            return Excerpt(runs=tuple(runs), partial=True)
        runs += [run for run in found if run.text]
        room -= sum(len(run.text) for run in found)
    if runs and runs[-1].kind == "same" and len(runs[-1].text) > _CONTEXT:
        runs[-1] = Run("same", _shortened(runs[-1].text, _CONTEXT, 0))
    return Excerpt(runs=tuple(runs), partial=partial)


def _sentences(data: bytes) -> list[str]:
    """Split JSON text into sentences, with common escapes undone. It has no raw control characters."""
    text = data.decode(errors="ignore").replace("\\\\", "\1")
    for escape, character in (("\\n", "\n"), ("\\t", "\t"), ('\\"', '"'), ("\1", "\\")):
        text = text.replace(escape, character)
    for end in _SENTENCE_ENDS:
        text = text.replace(end, end + "\0")
    return text.split("\0")


def _aligned(before: list[str], after: list[str]) -> list[_Stretch]:
    return [
        ("".join(before[start:end]), "".join(after[new_start:new_end]))
        for _, start, end, new_start, new_end in LineMatcher(before, after).get_opcodes()
    ]


def _by_word(stretches: list[_Stretch]) -> Iterator[_Stretch]:
    for old, new in stretches:
        if old and new and old != new and len(old) + len(new) <= MAX_REWORDED:
            yield from _aligned(_WORD.findall(old), _WORD.findall(new))
        else:
            yield old, new


def _joined(stretches: Iterator[_Stretch]) -> Iterator[_Stretch]:
    """Yield unchanged and changed stretches alternately, joining changes that are close together."""
    removed = added = same = ""
    for old, new in stretches:
        if old == new:
            same += old
            continue
        if len(same) >= _LEAST_SHARED or not (removed or added):
            yield from filter(any, [(removed, added), (same, same)])
            removed = added = same = ""
        removed, added, same = removed + same + old, added + same + new, ""
    yield from filter(any, [(removed, added), (same, same)])


def _shortened(text: str, start: int, end: int | None = None) -> str:
    """Keep the text's first `start` and last `end` characters. By default, `end` equals `start`."""
    end = start if end is None else end
    if len(text) <= start + end + 3:
        return text
    return f"{text[:start]}[\N{HORIZONTAL ELLIPSIS}]{text[len(text) - end :]}"
