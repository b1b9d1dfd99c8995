"""Recording refresh epochs, and following them."""

import getpass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.database import on_database
from app.cli.terminal import AsJson, dollars, moment, say, say_facts, say_json, say_table
from app.errors import StartupError

if TYPE_CHECKING:
    from app.schemas.refresh import ChangeOut, CostOut, RefreshOut, RolloutOut
    from app.values.rollouts import RefreshRequest

Mode = Literal["next_turn", "when_cold", "append", "new_sessions"]

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
MAX_EPOCH = 2**31 - 1


def refresh(
    profile: Annotated[str | None, typer.Option(help="Default: the session's, or `default`.")] = None,
    session: Annotated[str | None, typer.Option(help="Refresh this session alone.")] = None,
    mode: Annotated[Mode, typer.Option(help="When live sessions get the change.")] = "next_turn",
    deadline: Annotated[
        str | None, typer.Option(help="For when_cold and append: the longest wait, such as 1h.")
    ] = None,
    percent: Annotated[float, typer.Option(help="The share of sessions that get it.")] = 100,
    version: Annotated[str | None, typer.Option(help="Roll this version out in place of the files.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the change and its cost only.")] = False,
    as_json: AsJson = False,
) -> None:
    """Publish a profile's files and roll them out to live sessions. The service need not be running."""
    from app.schemas.refresh import RefreshOut
    from app.values.sessions import Caller

    request = _request(
        profile=profile,
        session_id=session,
        mode=mode,
        deadline=deadline,
        percent=percent,
        version=version,
        dry_run=dry_run,
    )
    caller = Caller(None, admin=_operator())
    done = RefreshOut.model_validate(
        on_database(lambda services: services.refreshes.refresh(caller, request))
    )
    if as_json:
        say_json(done.model_dump(mode="json"))
        return

    say("Dry run: nothing was published." if dry_run else f"Recorded epoch {done.epoch}.")
    facts = _facts(done) | {"Sessions": f"{done.sessions:,}, of which {done.warm_sessions:,} warm"}
    say_facts(facts if dry_run else facts | {"Estimate": _cost(done.estimate)})
    if dry_run:
        say()
        rows = ((each.value, cost.tokens, dollars(cost.usd)) for each, cost in done.estimates.items())
        say_table(("Mode", "Extra tokens", "Extra cost"), rows)
    _say_change(done.change)
    for warning in done.warnings:
        say(f"warning: {warning}", "yellow")


def list_epochs(
    profile: Annotated[str | None, typer.Option(help="Only this profile's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most to show.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List refreshes, newest first."""
    from app.schemas.refresh import RolloutOut

    page = on_database(lambda services: services.refreshes.progress.page(profile, None, limit))
    found = [RolloutOut.model_validate(rollout) for rollout in page]
    if as_json:
        say_json([rollout.model_dump(mode="json") for rollout in found])
    elif not found:
        say("No refreshes.")
    else:
        headings = ("Epoch", "Recorded", "By", "Profile", "Version", "Mode", "Applied", "Pending")
        say_table(headings, map(_row, found))


def show_epoch(
    epoch: Annotated[int, typer.Argument(min=0, max=MAX_EPOCH, help="The epoch's number.")],
    as_json: AsJson = False,
) -> None:
    """Show how far a refresh has come, and its cost beside the estimate."""
    from app.schemas.refresh import RolloutDetailOut

    rollout = RolloutDetailOut.model_validate(
        on_database(lambda services: services.refreshes.progress.of(epoch))
    )
    if as_json:
        say_json(rollout.model_dump(mode="json"))
        return
    say(f"Epoch {rollout.epoch}, recorded by {rollout.requested_by} at {moment(rollout.created_at)}.")
    progress = {
        "Sessions": f"{rollout.applied:,} applied, {rollout.pending:,} pending",
        "Estimate": _cost(rollout.estimate),
        "Actual": _cost(rollout.actual),
    }
    say_facts(_facts(rollout) | progress)
    _say_change(rollout.change)


def _request(**fields: object) -> "RefreshRequest":
    """Checked by the schema of `POST /refresh`, so that the two take the same values."""
    from pydantic import ValidationError

    from app.schemas.refresh import RefreshIn

    try:
        return RefreshIn.model_validate(fields).request()
    except ValidationError as invalid:
        first = invalid.errors()[0]
        option = str(first["loc"][0]).removesuffix("_id")
        raise StartupError(f"--{option}: {first['msg'].removeprefix('Value error, ')}") from None


def _operator() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"


def _row(rollout: "RolloutOut") -> tuple[object, ...]:
    asked = (str(rollout.epoch), moment(rollout.created_at), rollout.requested_by)
    return *asked, rollout.profile, rollout.version, rollout.mode.value, rollout.applied, rollout.pending


def _facts(epoch: "RefreshOut | RolloutOut") -> dict[str, object]:
    replaces = epoch.previous_version not in (None, epoch.version)
    facts = {
        "Profile": epoch.profile,
        "Session": epoch.session_id,
        "Version": f"{epoch.previous_version} -> {epoch.version}" if replaces else epoch.version,
        "Mode": epoch.mode.value,
        "Cohort": f"{epoch.percent:g}%" if epoch.percent < 100 else None,
        "Due": moment(epoch.due_at) if epoch.due_at and epoch.mode != "next_turn" else None,
    }
    return {name: value for name, value in facts.items() if value is not None}


def _cost(cost: "CostOut | None") -> str:
    if cost is None or cost.tokens is None:
        return "unknown"
    return f"{cost.tokens:,} extra tokens" + ("" if cost.usd is None else f", {dollars(cost.usd)}")


def _say_change(change: "ChangeOut") -> None:
    say()
    for title, names in (("Settings", change.settings), ("Skills", change.skills)):
        if names:
            say(f"{title} that changed: {', '.join(names)}")
    for line in (change.diff.rstrip("\n") or "The prompt's text is unchanged.").split("\n"):
        say(line, _DIFF_COLOURS.get(line[:1]))
