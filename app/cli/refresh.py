"""The commands that record a refresh and show its progress."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.connection import AdminKey, Url, connect
from app.cli.terminal import AsJson, dollars, moment, say, say_facts, say_json, say_table
from app.errors import StartupError

if TYPE_CHECKING:
    from app.schemas.refresh import RefreshIn
    from app.values.rollouts import ChangeOut, CostOut, RefreshOut, RolloutOut, VersionFiguresOut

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
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Publish a profile's files and roll them out to live sessions."""
    from app.values.rollouts import RefreshOut

    asked = _checked(
        profile=profile,
        session_id=session,
        mode=mode,
        deadline=deadline,
        percent=percent,
        version=version,
        dry_run=dry_run,
    )
    with connect(url, api_key) as client:
        done = client.ask(RefreshOut, "POST", ["refresh"], asked.model_dump(mode="json", exclude_none=True))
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
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """List refreshes, newest first."""
    from app.values.rollouts import RolloutOut

    with connect(url, api_key) as client:
        found = client.listing(RolloutOut, ["refresh"], {"profile": profile}, limit)
    if as_json:
        say_json([rollout.model_dump(mode="json") for rollout in found])
    elif not found:
        say("No refreshes.")
    else:
        headings = ("Epoch", "Recorded", "By", "Profile", "Version", "Mode", "Applied", "Pending")
        say_table(headings, map(_row, found))


def show_epoch(
    epoch: Annotated[int, typer.Argument(min=0, max=MAX_EPOCH, help="The epoch's number.")],
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Show how far a refresh has come, its cost, and the versions side by side."""
    from app.values.rollouts import RolloutDetailOut

    with connect(url, api_key) as client:
        rollout = client.ask(RolloutDetailOut, "GET", ["refresh", str(epoch)])
    if as_json:
        say_json(rollout.model_dump(mode="json"))
        return
    say(f"Epoch {rollout.epoch}, recorded by {rollout.requested_by} at {moment(rollout.created_at)}.")
    progress = {
        "Sessions": f"{rollout.applied:,} applied, {rollout.pending:,} pending",
        "Estimate": _cost(rollout.estimate),
        "Actual": _cost(rollout.actual),
    }
    if rollout.superseded_at is not None:
        progress["Superseded"] = f"by epoch {rollout.superseded_by} at {moment(rollout.superseded_at)}"
    say_facts(_facts(rollout) | progress)
    say()
    headings = ("Version", "Sessions", "Turns", "Failed", "Score", "Median", "95th pct", "Cached", "A turn")
    say_table(headings, map(_compared, rollout.comparison))
    _say_change(rollout.change)


def _checked(**fields: object) -> "RefreshIn":
    """Check the options against the schema of `POST /refresh`, so that an error can name the option."""
    from pydantic import ValidationError

    from app.schemas.refresh import RefreshIn

    try:
        return RefreshIn.model_validate(fields)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        option = str(first["loc"][0]).removesuffix("_id")
        raise StartupError(f"--{option}: {first['msg'].removeprefix('Value error, ')}") from None


def _compared(row: "VersionFiguresOut") -> tuple[object, ...]:
    return (
        row.version,
        row.sessions,
        row.turns,
        f"{row.failed_turns:,} ({row.failed_turns / row.turns:.0%})" if row.turns else None,
        None if row.mean_score is None else f"{row.mean_score:+.2f} of {row.scored_turns:,}",
        *(None if ms is None else f"{ms:,} ms" for ms in (row.latency_p50_ms, row.latency_p95_ms)),
        None if row.hit_rate is None else f"{row.hit_rate:.0%}",
        None if row.cost_per_turn_usd is None else dollars(row.cost_per_turn_usd),
    )


def _row(rollout: "RolloutOut") -> tuple[object, ...]:
    asked = (str(rollout.epoch), moment(rollout.created_at), rollout.requested_by)
    pending = f"superseded by {rollout.superseded_by}" if rollout.superseded_by else rollout.pending
    return *asked, rollout.profile, rollout.version, rollout.mode.value, rollout.applied, pending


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
