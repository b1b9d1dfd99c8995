"""The command that has a version answer past turns, and shows its replies beside the real ones."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.connection import AdminKey, Url, advising_if_cut_short, body_of, connect
from app.cli.terminal import AsJson, dollars, say, say_json, say_side_by_side, say_table
from app.errors import StartupError

if TYPE_CHECKING:
    from app.values.rehearsals import PairOut, RehearsalOut, SideOut, SideSumsOut

_SHOWN_CHARACTERS = 1500
_VERDICTS = {"before": "before is better", "after": "after is better", "tie": "a tie", None: "no verdict"}


def rehearse(
    profile: Annotated[str | None, typer.Option(help="Default: `default`.")] = None,
    version: Annotated[
        str | None, typer.Option(help="Default: the one that a refresh would roll out.")
    ] = None,
    turns: Annotated[int | None, typer.Option(help="How many past turns to replay.")] = None,
    max_usd: Annotated[float | None, typer.Option(help="The most to spend, in dollars.")] = None,
    judge: Annotated[
        str | None, typer.Option(help="A question by which a model compares the replies.")
    ] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Print no conversation's text.")] = False,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Try a version on real past turns, with no side effects. Fails if it does worse on them."""
    from app.schemas.rehearsals import RehearsalIn
    from app.values.rehearsals import RehearsalDetailOut

    body = body_of(RehearsalIn, profile=profile, version=version, turns=turns, max_usd=max_usd, judge=judge)
    with connect(url, api_key, rehearses=True) as client:
        found = client.ask(RehearsalDetailOut, "POST", ["rehearsals"], body)
        if not as_json:
            sample = f"{found.turns:,} turn{'s' * (found.turns != 1)} of profile {found.profile}"
            say(f"Rehearsal {found.id} tries {found.version} on {sample}, for at most ${found.max_usd:g}.")
        advice = f"A running service finishes the rehearsal, and shows it at GET /rehearsals/{found.id}."
        with advising_if_cut_short(advice), _progress(lines=not as_json) as show:
            readings = client.watch(RehearsalDetailOut, ["rehearsals", found.id])
            while found.status == "running":
                show(found := next(readings))
    if as_json:
        say_json(found.model_dump(mode="json", exclude={"data"} if summary else None))
    else:
        for pair in () if summary else found.data:
            _say_pair(pair)
        _say_summary(found)
    if not found.passed:
        raise StartupError(f"The rehearsal did not pass. {found.reason}")
    if not as_json:
        say(f"The rehearsal passed. {found.reason}", "green")


@contextmanager
def _progress(*, lines: bool) -> Iterator[Callable[["RehearsalOut"], None]]:
    """Give a function that shows the progress: as a bar on a terminal, or else in `lines`, if wanted."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    on_terminal, last = sys.stderr.isatty(), 0
    bar = Progress(BarColumn(), "{task.description}", console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=None)

    def show(found: "RehearsalOut") -> None:
        nonlocal last
        done = f"{found.done:,} of {found.turns:,} turns, {dollars(found.cost_usd)} spent"
        bar.update(task, completed=found.done, total=found.turns, description=done)
        if lines and not on_terminal and found.done != last:
            say(done)
        last = found.done

    with bar if on_terminal else nullcontext():
        yield show


def _say_pair(pair: "PairOut") -> None:
    notes = []
    if pair.score is not None:
        notes.append(_cut(f"Feedback: {pair.score:+g}. {pair.comment or ''}"))
    if pair.tool_calls_changed:
        notes.append("The tool calls changed.")
    if (judged := pair.judgement) is not None:
        notes.append(f"Model-labelled, by {judged.model}: {_VERDICTS[judged.verdict]}.")
    say()
    say(f"Turn {pair.turn_id} of session {pair.session_id}")
    sides = (f"Before, on {pair.version}\n{_side(pair.before)}", f"After\n{_side(pair.after)}")
    say_side_by_side("\n".join([f"Input: {_cut(pair.input)}", *notes]), *sides)


def _side(side: "SideOut") -> str:
    calls = [f"Calls {call.name}({_cut(call.arguments)})" for call in side.tool_calls]
    failure = f"Failed as {side.error.code}: {_cut(side.error.detail)}" if side.error else ""
    return "\n".join(filter(None, (*calls, _cut(side.text), "Refused." * side.refused, failure)))


def _cut(text: str) -> str:
    more = len(text) - _SHOWN_CHARACTERS
    return f"{text[:_SHOWN_CHARACTERS]}... ({more:,} more characters)" if more > 0 else text


def _say_summary(found: "RehearsalOut") -> None:
    def row(name: str, side: "SideSumsOut") -> tuple[object, ...]:
        counts = (side.failures, side.refusals, side.tool_calls, side.characters)
        return name, *counts, dollars(side.uncached_cost_usd)

    summary = found.summary
    say()
    if summary.compared:
        headings = ("", "Failures", "Refusals", "Tool calls", "Characters", "Cost with no cache")
        say_table(headings, (row("Before", summary.before), row("After", summary.after)))
        say()
    changed = f"The tool calls changed in {summary.tool_calls_changed:,}."
    say(f"Turns compared: {summary.compared:,}, for {dollars(found.cost_usd)}. {changed}")
    if summary.skipped:
        say(f"Skipped: {', '.join(f'{count:,} ({why})' for why, count in summary.skipped.items())}.")
    if (judged := summary.judge) is not None:
        undecided = judged.disagreed + judged.unreadable
        counts = (
            f"{judged.better} better, {judged.worse} worse, {judged.ties} tied, {undecided} with no verdict"
        )
        say(f"Model-labelled, by {judged.model}: {counts}.")
