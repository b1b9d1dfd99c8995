"""Shows a guarded rollout, and waits for its end."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.connection import advising_if_cut_short
from app.cli.terminal import moment, say, say_json, say_table
from app.errors import StartupError

if TYPE_CHECKING:
    from app.cli.client import Client
    from app.values.guarded import DecisionOut, FigureOut, GuardedRolloutOut

Wait = Annotated[bool, typer.Option("--wait", help="Follow a guarded rollout, and fail unless it completes.")]

_REMINDER_SECONDS = 30
"""Why a step waits is said at most this often, since it changes with every turn."""
_DECIDED = {
    "start": "Started at {:g}%.",
    "widen": "Widened to {:g}%.",
    "complete": "Completed at {:g}%.",
    "roll_back": "Rolled back from {:g}%.",
    "supersede": "Superseded at {:g}%.",
}
_FIGURES = {
    "failures": ("Failed turns", "{:{}.1%}"),
    "score": ("Mean score", "{:{}.2f}"),
    "cost": ("Cost a turn, $", "{:{}.6f}"),
    "latency": ("Latency, ms", "{:{},.0f}"),
}


def wait_for(client: "Client", epoch: int, *, as_json: bool) -> None:
    """Print each decision, or with `as_json` only the end. Raise unless the rollout completes."""
    from app.values.rollouts import RolloutDetailOut

    log = _Log()
    with advising_if_cut_short(f"That does not stop the rollout. {how_to_follow(epoch)}"):
        for found in client.watch(RolloutDetailOut, ["refresh", str(epoch)]):
            if (rollout := found.rollout) is not None and not as_json:
                log.add(rollout)
            if rollout is None or rollout.state != "running":
                break
    if rollout is None:
        raise StartupError(f"Epoch {epoch} is no guarded rollout, so there is nothing to wait for.")
    if as_json:
        say_json(found.model_dump(mode="json"))
    if rollout.state != "complete":
        raise StartupError(f"The rollout of {rollout.version} was {state_of(rollout)}. {rollout.reason}")
    if not as_json:
        say(f"{rollout.version} is now the stable version.", "green")


def how_to_follow(epoch: int) -> str:
    return f"`warmprefix epochs show {epoch} --wait` follows it, and `warmprefix rollback {epoch}` ends it."


def state_of(rollout: "GuardedRolloutOut") -> str:
    state = rollout.state.replace("_", " ")
    return state if rollout.state == "complete" else f"{state} at {rollout.percent:g}%"


def say_rollout(rollout: "GuardedRolloutOut") -> None:
    steps = ", ".join(f"{percent:g}" for percent in rollout.steps)
    say(f"The guarded rollout, in steps of {steps}%, is {state_of(rollout)}.")
    for decision in rollout.decisions:
        _say_decision(decision)
    if rollout.state == "running":
        say(rollout.reason)
    _say_figures(rollout.figures)


class _Log:
    """Prints what is new in each reading of one rollout."""

    def __init__(self) -> None:
        self._decisions = 0
        self._reason: str | None = None
        self._quiet_until = 0.0

    def add(self, rollout: "GuardedRolloutOut") -> None:
        for decision in rollout.decisions[self._decisions :]:
            _say_decision(decision)
            _say_figures(decision.figures)
            self._reason, self._quiet_until = None, 0
        self._decisions, now = len(rollout.decisions), time.monotonic()
        if rollout.state == "running" and rollout.reason != self._reason and now >= self._quiet_until:
            say(f"Waiting at {rollout.percent:g}%. {rollout.reason}")
            self._reason, self._quiet_until = rollout.reason, now + _REMINDER_SECONDS


def _say_decision(decision: "DecisionOut") -> None:
    decided = _DECIDED[decision.action].format(decision.percent)
    say(f"{moment(decision.at)}, epoch {decision.epoch}: {decided} {decision.reason}")


def _say_figures(figures: Sequence["FigureOut"]) -> None:
    if figures:
        say()
        say_table(("Figure", "Candidate", "Stable", "Difference", "Allowed", "Users"), _rows(figures))
        say()


def _rows(figures: Sequence["FigureOut"]) -> Iterator[tuple[object, ...]]:
    for figure in figures:
        label, form = _FIGURES[figure.name]
        candidate, stable = (
            n if n is None else form.format(n, "z") for n in (figure.candidate, figure.stable)
        )
        low, high, allowed = (
            n if n is None else form.format(n, "+z") for n in (figure.low, figure.high, figure.allowed)
        )
        units = f"{figure.candidate_units:,} and {figure.stable_units:,}"
        yield label, candidate, stable, low and f"{low} to {high}", allowed, units
