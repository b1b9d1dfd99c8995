"""Starting a profile, and checking profiles."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.database import with_services
from app.cli.terminal import complain, say
from app.errors import Problem, StartupError

if TYPE_CHECKING:
    from app.services.container import Services


def init(name: Annotated[str, typer.Argument(help="The profile's name.")] = "default") -> None:
    """Write a starter profile. Files that exist are kept."""
    from app.services.profiles.files import write_starter
    from app.settings import Settings

    folder = write_starter(Settings.from_environment().home, name)
    say(f"Profile {name} is in {folder}. Its prompt is SOUL.md, and its settings are profile.toml.")


def check(
    names: Annotated[list[str] | None, typer.Argument(help="The profiles to check; default all.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Validate profiles, and warn of what would waste the cache. Changes nothing."""
    from app.services.profiles.files import profile_names

    async def check_all(services: "Services") -> list[bool]:
        home = services.settings.home
        if not (chosen := names or profile_names(home)):
            raise StartupError(f"{home} has no profiles. Set WARMPREFIX_HOME, or run `warmprefix init`.")
        return [await _passes(services, name, strict=strict) for name in chosen]

    if not all(with_services(check_all)):
        raise typer.Exit(1)


async def _passes(services: "Services", name: str, *, strict: bool) -> bool:
    from app.services.checkup import check_profile

    try:
        found = await check_profile(services, name, os.environ)
    except Problem as problem:
        complain(f"error: {problem.detail}")
        return False
    say(f"{name}: valid; {found.model} on {found.provider}; a prompt of about {found.static_tokens:,} tokens")
    for warning in found.warnings:
        say(f"warning: {warning}", "yellow")
    return not (strict and found.warnings)
