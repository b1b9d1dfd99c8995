"""How a client's system prompt differs from the pinned one, and whether a note can carry the difference."""

import re
from collections import Counter
from collections.abc import Sequence

from app.values.base import Value

WITHDRAWN = (
    "Earlier notes on changes to your instructions no longer apply. Follow the system prompt as written."
)

MAX_NOTE = 500

_SENTENCE_END = re.compile(r"(?<=[.!?]) +|(?<=[\u3002\uff01\uff1f])")
_MONTH = (
    r"\b(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_TIME = re.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm])?|\b1\d{9}(?:\d{3}|\.\d+)?\b")
_DATE = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|(?:\d\d? {_MONTH}|{_MONTH} +\d\d?(?:st|nd|rd|th)?\b)(?:,? \d{{4}})?"
    r"|\b(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b"
)


class Drift(Value):
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        """It says all that differs from the pinned prompt, so it needs no earlier note to be understood."""
        lines = ["Your instructions have changed. This replaces any earlier note on them."]
        for title, quoted in (("No longer true:", self.removed), ("Now true:", self.added)):
            if quoted:
                lines += [title, *(f"> {line}" for line in quoted)]
        return "\n".join(lines)


def small_drift(pinned: str, sent: str, *, anonymous: bool) -> Drift | None:
    """None unless all that differs is a clock and a few more sentences.

    Whatever else the client has taken out of its prompt must leave the model's sight. In an `anonymous`
    request a date without a time is no clock, since it may be all that tells two people's prompts apart.
    """
    if pinned == sent:
        return Drift()
    drift = _difference(_lines(pinned), _lines(sent))
    drift = drift and _difference(_sentences(drift.removed), _sentences(drift.added))
    if drift is None or max(sum(map(len, side)) for side in (drift.removed, drift.added)) > MAX_NOTE:
        return None
    gone, new = (Counter(map(_without_clock, side)) for side in (drift.removed, drift.added))
    if gone - new or (anonymous and not all(map(_TIME.search, drift.removed))):
        return None
    return drift if sum(map(len, (new - gone).elements())) <= len(sent) / 2 else None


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


def _without_clock(sentence: str) -> str:
    return _TIME.sub("0", _DATE.sub("0", sentence))
