"""The commands that create, check and list profiles."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli import epochs, rollouts
from app.cli.connection import AdminKey, Url, connect
from app.cli.terminal import AsJson, complain, dollars, say, say_json, say_table
from app.errors import Problem, StartupError

if TYPE_CHECKING:
    from app.services.checkup.live import LiveCheck
    from app.services.container import Services
    from app.values.calls import Usage


def init(name: Annotated[str, typer.Argument(help="The profile's name.")] = "default") -> None:
    """Write a starter profile. Files that exist are kept."""
    from app.services.profiles.files.starter import write_starter
    from app.settings import Settings

    folder = write_starter(Settings.from_environment().home, name)
    say(f"Profile {name} is in {folder}. Its prompt is SOUL.md, and its settings are profile.toml.")


def check(
    names: Annotated[list[str] | None, typer.Argument(help="The profiles to check; default all.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    live: Annotated[
        bool,
        typer.Option("--live", help="Also try each profile's issuer, and make three small, paid calls."),
    ] = False,
) -> None:
    """Validate profiles, and warn of what would waste the cache. Changes nothing."""
    from app.cli.local import local_services
    from app.services.profiles.files.layout import profile_names

    with local_services() as (services, runner):
        home = services.settings.home
        if not (chosen := names or profile_names(home)):
            raise StartupError(f"{home} has no profiles. Set WARMPREFIX_HOME, or run `warmprefix init`.")
        passed = [runner.run(_passes(services, name, strict=strict, live=live)) for name in chosen]
    if not all(passed):
        raise typer.Exit(1)


def profiles(url: Url = None, api_key: AdminKey = None, as_json: AsJson = False) -> None:
    """List the profiles, each with its stable version, its candidate and that one's guarded rollout."""
    from app.values.rollouts import ProfileOut, RolloutDetailOut

    with connect(url, api_key) as client:
        found = client.listing(ProfileOut, ["profiles"], {}, None)
        if as_json:
            say_json([profile.model_dump(mode="json") for profile in found])
            return
        rows = []
        for profile in found:
            rollout = None
            if (tried := profile.candidate) is not None:
                rollout = client.ask(RolloutDetailOut, "GET", ["refresh", str(tried.epoch)]).rollout
            facts = (profile.name, profile.source, profile.model, profile.sessions)
            rows.append((*facts, *epochs.standing(profile), rollout and rollouts.state_of(rollout)))
    say_table(("Profile", "Source", "Model", "Sessions", "Stable", "Candidate", "Rollout"), rows)


async def _passes(services: "Services", name: str, *, strict: bool, live: bool) -> bool:
    from app.services.checkup.live import LiveCheck
    from app.services.checkup.profile import check_profile
    from app.services.checkup.users import try_issuer
    from app.services.jwts.fetching import IssuerError

    try:
        found = await check_profile(services, name, os.environ)
    except Problem as problem:
        complain(f"error: {problem.detail}")
        return False
    for error in found.errors:
        complain(f"error: {error}")
    if found.errors:
        return False
    say(f"{name}: valid; {found.model} on {found.provider}; a prompt of about {found.static_tokens:,} tokens")
    for warning in found.warnings:
        say(f"warning: {warning}", "yellow")
    warned = bool(found.warnings)
    if live:
        try:
            if issuer := found.users.issuer:
                say(f"live: {await try_issuer(issuer, found.users.jwks_url, os.environ)}")
            warned |= await _try_provider(LiveCheck(services.transport, found.target, found.model))
        except IssuerError as error:
            complain(f"error: {name}: [users]: {error}")
            return False
        except Problem as problem:
            complain(f"error: {name}: {problem.code}: {problem.detail}")
            return False
    return not (strict and warned)


async def _try_provider(check: "LiveCheck") -> bool:
    """Say what the calls may cost, make them and report each. Returns whether there was a warning."""
    from app.values.calls import Usage

    most = check.estimate()
    price = "no price is known" if most.cost_usd is None else dollars(most.cost_usd)
    tokens = f"{most.input_tokens:,} tokens in and {most.output_tokens:,} out"
    say(f"live: 3 calls, of at most about {tokens}: {price}")
    total, warned = Usage(0, 0, 0, 0, 0), False
    async for outcome in check.run():
        say(f"live: {outcome.step}: answered in {outcome.seconds:.1f} s; {_tokens(outcome.usage)}")
        for warning in outcome.warnings:
            say(f"warning: {warning}", "yellow")
        total, warned = total + outcome.usage, warned or bool(outcome.warnings)
    verdict = "answers, with warnings" if warned else "answers, caches and calls tools"
    say(f"live: the provider {verdict}; cost {dollars(total.cost_usd)}")
    return warned


def _tokens(usage: "Usage") -> str:
    figures = {
        "in": usage.input_tokens,
        "cached": usage.cached_tokens,
        "written": usage.cache_write_tokens,
        "out": usage.output_tokens,
    }
    known = [f"{count:,} {name}" for name, count in figures.items() if count is not None]
    return f"tokens {', '.join(known) or 'not reported'}"
