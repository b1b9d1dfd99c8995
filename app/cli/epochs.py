"""The commands that show refreshes, and how a refresh is put into words."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.cli import rollouts
from app.cli.connection import AdminKey, Url, connect
from app.cli.terminal import AsJson, dollars, moment, say, say_facts, say_json, say_table

if TYPE_CHECKING:
    from app.values.rollouts import ChangeOut, CostOut, ProfileOut, RefreshOut, RolloutOut, VersionFiguresOut

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
MAX_EPOCH = 2**31 - 1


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
    wait: rollouts.Wait = False,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Show how far a refresh has come, its cost, and the versions side by side."""
    from app.values.rollouts import ProfileOut, RolloutDetailOut

    with connect(url, api_key) as client:
        if wait:
            rollouts.wait_for(client, epoch, as_json=as_json)
            return
        rollout = client.ask(RolloutDetailOut, "GET", ["refresh", str(epoch)])
        if as_json:
            say_json(rollout.model_dump(mode="json"))
            return
        profiles = client.listing(ProfileOut, ["profiles"], {"retired": "true"}, None)
    say(f"Epoch {rollout.epoch}, recorded by {rollout.requested_by} at {moment(rollout.created_at)}.")
    progress = {
        "Sessions": f"{rollout.applied:,} applied, {rollout.pending:,} pending",
        "Estimate": _cost(rollout.estimate),
        "Actual": _cost(rollout.actual),
    }
    if rollout.superseded_at is not None:
        progress["Superseded"] = f"by epoch {rollout.superseded_by} at {moment(rollout.superseded_at)}"
    if rollout.rollback_version is not None:
        progress["A rollback"] = f"restores {rollout.rollback_version}"
    for profile in profiles:
        if profile.name == rollout.profile:
            stable, candidate = standing(profile)
            progress |= {"Stable now": stable, "Candidate now": candidate or "none"}
    say_facts(_facts(rollout) | progress)
    say()
    headings = ("Version", "Sessions", "Turns", "Failed", "Score", "Median", "95th pct", "Cached", "A turn")
    say_table(headings, map(_compared, rollout.comparison))
    if rollout.rollout is not None:
        say()
        rollouts.say_rollout(rollout.rollout)
    _say_change(rollout.change)


def standing(profile: "ProfileOut") -> tuple[str, str | None]:
    """Describe a profile's stable version, and its candidate if it has one."""
    tried = profile.candidate
    candidate = f"{tried.version} at {tried.percent:g}%, epoch {tried.epoch}" if tried else None
    return profile.stable_version or "unknown", candidate


def say_refresh(done: "RefreshOut") -> None:
    """Print what a refresh or a rollback has recorded, or would record."""
    say("Dry run: nothing was published." if done.dry_run else f"Recorded epoch {done.epoch}.")
    facts = _facts(done) | {"Sessions": f"{done.sessions:,}, of which {done.warm_sessions:,} warm"}
    if held := [f"{name} by {n:,}" for name, n in done.other_versions.items() if name not in done.withdrawn]:
        facts["Also held"] = ", ".join(held)
    say_facts(facts if done.dry_run else facts | {"Estimate": _cost(done.estimate)})
    if done.dry_run:
        say()
        rows = ((each.value, cost.tokens, dollars(cost.usd)) for each, cost in done.estimates.items())
        say_table(("Mode", "Extra tokens", "Extra cost"), rows)
    _say_change(done.change)
    for warning in done.warnings:
        say(f"warning: {warning}", "yellow")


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
        "Rolls back": epoch.rolls_back and f"the rollout that began with epoch {epoch.rolls_back}",
        "Withdraws": ", ".join(epoch.withdrawn) or None,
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
