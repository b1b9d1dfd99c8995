"""Marks the words that differ between two requests, from their point of divergence."""

import difflib
import re
from typing import Literal

from app.values.parity import Excerpt

Run = tuple[Literal["same", "removed", "added"], str]

_WORD = re.compile(r"\\.|\w+|.", re.DOTALL)
_UNFINISHED = re.compile(r"(?:\\.|[^\w\\]|\w+(?=\W))*", re.DOTALL)
_ESCAPES = {"\\n": "\n", "\\t": "\t", '\\"': '"', "\\\\": "\\"}
_LEAST_SHARED = 12
"""Fewer characters in common than this are a coincidence, and read better as part of the change."""


def marked(excerpt: Excerpt) -> list[Run]:
    # The first byte that differs may be in the middle of a word or of an escape.
    whole = match.end() if (match := _UNFINISHED.match(excerpt.shared)) else 0
    shared, begun = excerpt.shared[:whole], excerpt.shared[whole:]
    before, after = _WORD.findall(begun + excerpt.before), _WORD.findall(begun + excerpt.after)

    runs: list[Run] = [("same", _readable(_WORD.findall(shared)))]
    old = new = 0
    for old_at, new_at, size in difflib.SequenceMatcher(None, before, after, False).get_matching_blocks():
        same = _readable(before[old_at : old_at + size])
        # Both sides are cut at one length, so whatever follows their last shared stretch proves nothing.
        if len(same) >= _LEAST_SHARED or (size == 0 and len(runs) == 1):
            runs += [("removed", _readable(before[old:old_at])), ("added", _readable(after[new:new_at]))]
            runs.append(("same", same))
            old, new = old_at + size, new_at + size
    return [run for run in runs if run[1]]


def _readable(words: list[str]) -> str:
    """The excerpt is JSON text."""
    return "".join(_ESCAPES.get(word, word) for word in words)
