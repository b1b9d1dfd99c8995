"""Compares a client's system prompt with the pinned one, to see whether a note can carry the difference."""

import re
from collections import Counter
from collections.abc import Sequence

from app.values.base import Value
from app.values.clock import TIME, mask_clock

WITHDRAWN = (
    "Earlier notes on changes to your instructions no longer apply. Follow the system prompt as written."
)

MAX_NOTE = 500

_SENTENCE_END = re.compile(r"(?<=[.!?]) +|(?<=[\u3002\uff01\uff1f])")


class Drift(Value):
    """The sentences that a client has removed from the pinned prompt, and those that it has added."""

    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        """The text that tells the model all that differs from the pinned prompt, without any earlier note."""
        lines = ["Your instructions have changed. This replaces any earlier note on them."]
        for title, quoted in (("No longer true:", self.removed), ("Now true:", self.added)):
            if quoted:
                lines += [title, *(f"> {line}" for line in quoted)]
        return "\n".join(lines)


def small_drift(pinned: str, sent: str, *, anonymous: bool) -> Drift | None:
    """Return the difference if it is only a clock and a few added sentences, and otherwise None.

    Whatever else the client has taken out of its prompt must leave the model's sight. In an `anonymous`
    request a date without a time is no clock, since it may be all that tells two people's prompts apart.
    """
    if pinned == sent:
        return Drift()
    drift = _difference(_lines(pinned), _lines(sent))
    drift = drift and _difference(_sentences(drift.removed), _sentences(drift.added))
    if drift is None or max(sum(map(len, side)) for side in (drift.removed, drift.added)) > MAX_NOTE:
        return None
    gone, new = (Counter(map(mask_clock, side)) for side in (drift.removed, drift.added))
    if gone - new or (anonymous and not all(map(TIME.search, drift.removed))):
        return None
    return drift if sum(map(len, (new - gone).elements())) <= len(sent) / 2 else None


def _difference(old: list[str], new: list[str]) -> Drift | None:
    """Return the pieces that were removed and added, or None if the others have changed their order."""
    before, after = set(old), set(new)
    if [piece for piece in old if piece in after] != [piece for piece in new if piece in before]:
        return None
    return Drift(
        tuple(piece for piece in old if piece not in after),
        tuple(piece for piece in new if piece not in before),
    )


def _lines(text: str) -> list[str]:
    return list(filter(None, map(str.rstrip, text.splitlines())))


def _sentences(lines: Sequence[str]) -> list[str]:
    return [sentence for line in lines for sentence in _SENTENCE_END.split(line) if sentence]
