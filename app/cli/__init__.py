"""The `warmprefix` command. Each command imports what it needs when it runs, so that all start quickly."""

import sys
from typing import Annotated

import typer

import app
from app.cli import serve
from app.cli.terminal import complain
from app.errors import Problem, StartupError


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"warmprefix {app.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hold LLM conversations and keep their prompt cache warm."""


def commands() -> typer.Typer:
    root = typer.Typer(
        callback=_options, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    root.command()(serve.serve)
    root.command()(serve.simulate)
    return root


def main() -> None:
    try:
        commands()(prog_name="warmprefix")
    except (StartupError, Problem, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
