"""Lays out the table that compares two versions, with the guard's intervals if a guard reads them."""

from collections.abc import Callable, Sequence

from app.routers.console.wording import UNKNOWN, count, counted, dollars, duration, percent, score, short
from app.values.base import Value
from app.values.guarded import FigureName, FigureOut
from app.values.rollouts import RolloutOut, VersionFiguresOut

_Format = Callable[[float | None], str]
_FIGURES: dict[FigureName, tuple[str, _Format]] = {
    "failures": ("Failed turns", percent),
    "score": ("Mean score", score),
    "cost": ("Cost a turn", dollars),
    "latency": ("Latency", duration),
}


class Gauge(Value):
    """An interval's picture. Places are in percent of its width, and no difference is at 50."""

    low: float
    high: float
    estimate: float
    beyond: tuple[float, float] | None
    """The stretch of differences that the guard does not allow."""


class Row(Value):
    name: str
    amounts: list[tuple[str, str]]
    """Each version's amount, and a note on the sample behind it."""
    interval: str = UNKNOWN
    allowed: str = UNKNOWN
    gauge: Gauge | None = None
    standing: tuple[str, str] = ("Not compared", "")
    """Where the interval lies against the margin, and the tone in which to show that."""


def guarded(figures: Sequence[FigureOut]) -> list[Row]:
    """Return a row for each of the guard's figures, with stable's amount before the candidate's."""
    return list(map(_guarded, figures))


def roles(rollout: RolloutOut, versions: Sequence[VersionFiguresOut]) -> list[str]:
    """Return a heading for each version's column."""
    named = {
        rollout.previous_version: "Previous",
        rollout.version: "Restored" if rollout.rolls_back else "New",
    }
    return [f"{named.get(each.version, 'Other')}: {short(each.version)}" for each in versions]


def plain(versions: Sequence[VersionFiguresOut]) -> list[Row]:
    cells: dict[str, Callable[[VersionFiguresOut], tuple[str, str]]] = {
        "Turns": lambda v: (count(v.turns), counted(v.sessions, "session")),
        "Failed turns": lambda v: (
            percent(v.failed_turns / v.turns if v.turns else None),
            counted(v.failed_turns, "turn"),
        ),
        "Mean score": lambda v: (score(v.mean_score), counted(v.scored_turns, "score")),
        "Cost a turn": lambda v: (dollars(v.cost_per_turn_usd), ""),
        "Latency": lambda v: (duration(v.latency_p50_ms), f"95% within {duration(v.latency_p95_ms)}"),
        "Hit rate": lambda v: (percent(v.hit_rate), ""),
    }
    return [Row(name, list(map(cell, versions))) for name, cell in cells.items()]


def _guarded(figure: FigureOut) -> Row:
    name, write = _FIGURES[figure.name]

    def signed(amount: float) -> str:
        return ("\N{MINUS SIGN}" if amount < 0 else "+") + write(abs(amount)).removeprefix("+")

    sides = ((figure.stable, figure.stable_units), (figure.candidate, figure.candidate_units))
    row = Row(name, [(write(amount), counted(units, "user")) for amount, units in sides])
    low, high, allowed = figure.low, figure.high, figure.allowed
    if low is None or high is None or figure.candidate is None or figure.stable is None:
        return row
    reach = 1.15 * max(-low, high, 1.5 * abs(allowed or 0)) or 1

    def place(amount: float) -> float:
        return round(50 + 50 * amount / reach, 1)

    gauge = Gauge(place(low), place(high), place(figure.candidate - figure.stable), None)
    row = row.replace(interval=f"{signed(low)} to {signed(high)}")
    if allowed is None:
        return row.replace(allowed="any", gauge=gauge, standing=("Not guarded", ""))
    if figure.name == "score":  # the one figure of which less is worse
        beyond, best, worst = (0.0, place(allowed)), allowed - high, allowed - low
    else:
        beyond, best, worst = (place(allowed), 100.0), low - allowed, high - allowed
    standing = ("Beyond it", "bad") if best > 0 else ("Within it", "good") if worst <= 0 else ("Not sure", "")
    return row.replace(allowed=signed(allowed), gauge=gauge.replace(beyond=beyond), standing=standing)
