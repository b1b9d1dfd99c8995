"""A seeded working day of conversations and prompt edits. Sizes are in tokens and times in seconds."""

import math
import random
from dataclasses import dataclass
from statistics import NormalDist

DAY_STARTS = 1_798_185_600.0
DAY = 8 * 3600
EDITS = tuple(DAY_STARTS + DAY * sixth / 6 for sixth in (1, 3, 5))
DEADLINE = 3600
LIFETIME = 300
MODEL = "claude-sonnet-5-5"
PRICES = {"input": 3.0, "cached": 0.3, "cache_write": 3.75, "output": 15.0}
TOOL = {"name": "search", "description": "Search the documents.", "input_schema": {"type": "object"}}

PROMPT_LINES, LINE = 50, 100
OPENING, MESSAGE, REPLY, RESULT = 28_000, 60, 250, 800
MEAN_TURNS = 6
TOOL_SHARE = 0.3
MEDIAN_PAUSE = 120
PAUSE_SIGMA = math.log(LIFETIME / MEDIAN_PAUSE) / NormalDist().inv_cdf(0.75)
"""Makes a quarter of the pauses longer than the lifetime."""


@dataclass(frozen=True, order=True)
class Turn:
    at: float
    session: int
    tokens: int
    uses_tool: bool = False


@dataclass(frozen=True)
class Edit:
    at: float
    number: int


def turns(sessions: int, seed: int) -> list[Turn]:
    """Each session opens with a long document. Nobody says goodbye: people just stop answering."""
    chance, found = random.Random(seed), []
    for session in range(sessions):
        at = DAY_STARTS + chance.uniform(0, DAY)
        tokens = min(round(chance.lognormvariate(math.log(OPENING), 0.6)), 150_000)
        while True:
            found.append(Turn(at, session, tokens, chance.random() < TOOL_SHARE))
            if chance.random() < 1 / MEAN_TURNS:
                break
            at, tokens = at + chance.lognormvariate(math.log(MEDIAN_PAUSE), PAUSE_SIGMA), MESSAGE
    return sorted(found)


def with_edits(day: list[Turn]) -> list[Turn | Edit]:
    return sorted([*day, *(Edit(at, number) for number, at in enumerate(EDITS))], key=lambda event: event.at)


def text(label: str, tokens: int) -> str:
    """The simulator counts four bytes as a token."""
    return (f"{label} " + "and so on " * (tokens // 2))[: 4 * tokens - 1] + "."


def edit_label(number: int) -> str:
    return f"Revised rule {number}:"


def prompt(edits: int) -> str:
    """Each edit rewrites another line."""
    return "\n".join(
        text(edit_label(line) if line < edits else f"Rule {line}:", LINE) for line in range(PROMPT_LINES)
    )
