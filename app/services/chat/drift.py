"""How a client's system prompt differs from the pinned one, and whether a note can carry the difference."""

import re
from collections.abc import Sequence

from app.values.base import Value

WITHDRAWN = (
    "Earlier notes on changes to your instructions no longer apply. Follow the system prompt as written."
)

MAX_NOTE = 4000
_SHORT_NOTE = 500
_QUOTED_WHOLE = 300
"""Characters of changed lines, past which only their changed sentences are quoted."""

_SENTENCE_END = re.compile(r"(?<=[.!?]) +|(?<=[\u3002\uff01\uff1f])")
_DIGITS = re.compile(r"\d+")


class Drift(Value):
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return max(sum(map(len, self.removed)), sum(map(len, self.added)))

    @property
    def note(self) -> str:
        """It says all that differs from the pinned prompt, so it needs no earlier note to be understood."""
        lines = ["Your instructions have changed. This replaces any earlier note on them."]
        for title, quoted in (("No longer true:", self.removed), ("Now true:", self.added)):
            if quoted:
                lines += [title, *(f"> {line}" for line in quoted)]
        return "\n".join(lines)


def small_drift(pinned: str, sent: str) -> Drift | None:
    """None if the change is too large for a note, or moves text about, which a note cannot express."""
    if pinned == sent:
        return Drift()
    drift = _difference(_lines(pinned), _lines(sent))
    if drift is None:
        return None
    length = max(len(pinned), len(sent))
    allowed = min(max(length / 4, min(length / 2, _SHORT_NOTE)), MAX_NOTE)
    if drift.size > min(allowed, _QUOTED_WHOLE):
        drift = _difference(_sentences(drift.removed), _sentences(drift.added)) or drift
    if drift.size <= allowed or (
        drift.size <= _SHORT_NOTE and _wording(drift.removed) == _wording(drift.added)
    ):
        return drift
    return None


def _difference(old: list[str], new: list[str]) -> Drift | None:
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


def _wording(pieces: Sequence[str]) -> list[str]:
    """A prompt that is little more than a clock changes in its numbers alone."""
    return [_DIGITS.sub("0", piece) for piece in pieces]
