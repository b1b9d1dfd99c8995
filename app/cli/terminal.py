"""Prints for people. Text from files, users and models is shown as text, never as markup or escapes."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from app.values.money import format_dollars

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, in the shape that the API gives.")]

# Control characters but tab and line feed, the overrides that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Replace the characters that a terminal would obey with escapes that it shows."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "", colour: str | None = None, *, end: str = "\n") -> None:
    typer.secho(visible(text) + end, fg=colour, nl=False)


def complain(text: str) -> None:
    typer.secho(visible(" ".join(text.splitlines())), fg="red", err=True)


def say_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Column, Table

    columns = (Column(heading, overflow="fold") for heading in headings)
    _print(Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), rows)


def say_facts(facts: Mapping[str, object]) -> None:
    from rich.table import Column, Table

    _print(Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2)), facts.items())


def say_side_by_side(above: str, left: str, right: str) -> None:
    """Print three texts in a frame, which keeps any line of theirs from passing for the command's own."""
    from rich import box
    from rich.console import Group
    from rich.panel import Panel
    from rich.rule import Rule
    from rich.table import Column, Table
    from rich.text import Text

    texts = [Text(visible(text), overflow="fold") for text in (above, left, right)]
    columns = (Column(ratio=1, overflow="fold") for _ in range(2))
    sides = Table(*columns, box=box.SQUARE, show_header=False, show_edge=False, pad_edge=False, expand=True)
    sides.add_row(*texts[1:])
    _draw(Panel(Group(texts[0], Rule(style="none"), sides), box.SQUARE), width_in_a_pipe=120)


def _print(table: "Table", rows: Iterable[Sequence[object]]) -> None:
    from rich.text import Text

    for row in rows:
        table.add_row(*(Text(visible(_cell(value))) for value in row))
    _draw(table, width_in_a_pipe=1000)  # a pipe gets whole rows


def _draw(thing: "RenderableType", *, width_in_a_pipe: int) -> None:
    from rich.console import Console

    console = Console()
    if not console.is_terminal:
        console.width = width_in_a_pipe
    with console.capture() as drawn:
        console.print(thing)
    typer.echo("\n".join(line.rstrip(" ") for line in drawn.get().split("\n")), nl=False)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else str(value)


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M}Z"


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else format_dollars(amount)
