"""Finds a clock in a prompt: the times and dates that a client writes anew in each request."""

import re

# It matches the first digit and only then looks behind, which searches some ten times faster.
_TIME_OF_DAY = r"""
    [0-9] (?: (?<!\d.) (?<!\d[:.].)                               # not inside a longer number
              (?: (?<=[01])\d | (?<=2)[0-3] )? :[0-5]\d (?!\d)    # 9:30 or 21:30
              (?: :\d\d (?:\.\d+)? )? (?: [^\S\n]?[AaPp]\.?[Mm]\b )?
            | (?<=\b.) (?: (?<=1)[0-2] | (?<=0)[1-9] | (?<!0) ) \ ?[AaPp]\.?[Mm]\b )  # 9 am
"""
_UNIX_TIME = r"\b1\d{9} (?: \d{3} | \.\d+ )? \b"
_MONTH = r"""
    \b(?: Jan(?:uary)? | Feb(?:ruary)? | Mar(?:ch)? | Apr(?:il)? | May | June? | July? | Aug(?:ust)?
        | Sep(?:t|tember)? | Oct(?:ober)? | Nov(?:ember)? | Dec(?:ember)? )\b
"""
_NUMERIC_DATE = r"(?: \d{4}[-/]\d\d?[-/]\d\d? | \d\d?[/.]\d\d?[/.]\d{4} )"
_WRITTEN_DATE = rf"(?: \d\d?\ {_MONTH} | {_MONTH}\ +\d\d?(?:st|nd|rd|th)?\b ) (?: ,?\ \d{{4}} )?"
_WEEKDAY = r"\b(?: Mon | Tues? | Wed(?:nes)? | Thu(?:rs)? | Fri | Sat(?:ur)? | Sun )(?:day)?\b"
_CALLED_NOW = r"""
    (?i: \b(?: today\ is | today.s\ date | current\ (?:date|time) | (?:date|time)\ is\ now
             | generated\ (?:at|on) )\b ) [^\d\n.]{0,30} \d[\d:/-]*
"""

TIME_OF_DAY = re.compile(_TIME_OF_DAY, re.VERBOSE)
TIME = re.compile(f"{_TIME_OF_DAY} | {_UNIX_TIME}", re.VERBOSE)
DATE = re.compile(f"{_NUMERIC_DATE} | {_WRITTEN_DATE} | {_WEEKDAY}", re.VERBOSE)
TIMESTAMP = re.compile(rf"\b{_NUMERIC_DATE} [T\ ] {_TIME_OF_DAY} | {_CALLED_NOW}", re.VERBOSE)
"""Text that states the present moment, as opposed to opening hours or a date in the past."""


def mask_clock(text: str) -> str:
    """Return the text with each time and date replaced by the same placeholder."""
    return TIME.sub("0", DATE.sub("0", text))


def split_clock(text: str) -> tuple[str, list[str]]:
    """Return the text without its lines that hold a time of day, and those lines."""
    kept, lines, start = list[str](), list[str](), 0
    while found := TIME_OF_DAY.search(text, start):
        begins = text.rfind("\n", 0, found.start()) + 1
        ends = text.find("\n", found.end()) % (len(text) + 1)
        if begins > start:
            kept.append(text[start : begins - 1])
        lines.append(text[begins:ends])
        start = ends + 1
    if start <= len(text):
        kept.append(text[start:])
    return "\n".join(kept), lines
