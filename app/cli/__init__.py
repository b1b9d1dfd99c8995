"""The `warmprefix` command. Each command imports what it needs when it runs, so that all start quickly."""

import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import app
from app.cli import advise, chat, epochs, keys, profiles, push, refresh, rehearse, serve, sessions, storage
from app.cli.terminal import complain
from app.errors import Problem, StartupError
from app.values.base import replace_lone_surrogates

_ALLOCATIONS_PER_COLLECTION = 20_000
"""Set before a command's imports, whose objects the garbage collector would otherwise walk many times."""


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


def _group(name: str, summary: str, listing: Callable[..., None], show: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(name=name, help=summary, no_args_is_help=True)
    group.command("list")(listing)
    group.command("show")(show)
    return group


def commands() -> typer.Typer:
    root = typer.Typer(
        callback=_options, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for command in (
        *(serve.serve, profiles.init, profiles.check, profiles.profiles),
        *(push.push, rehearse.rehearse, refresh.refresh, refresh.rollback, push.use_folder, push.retire),
        *(advise.advise, chat.chat, serve.simulate, storage.migrate, storage.backup),
    ):
        root.command()(command)
    root.add_typer(_group("sessions", "Read sessions.", sessions.list_sessions, sessions.show_session))
    root.add_typer(_group("epochs", "Follow refreshes.", epochs.list_epochs, epochs.show_epoch))
    root.add_typer(keys.group)
    return root


def main() -> None:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        if any(replace_lone_surrogates(argument) != argument for argument in sys.argv[1:]):
            raise StartupError("An argument is not valid UTF-8.")
        commands()(prog_name="warmprefix")
    except (StartupError, Problem, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
