"""The commands that roll a version out and take it back."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli import rollouts
from app.cli.connection import AdminKey, Url, body_of, connect
from app.cli.epochs import MAX_EPOCH, say_refresh
from app.cli.terminal import AsJson, say, say_json
from app.errors import StartupError

if TYPE_CHECKING:
    from app.cli.client import Client
    from app.values.rollouts import RolloutOut

Mode = Annotated[
    Literal["next_turn", "when_cold", "append", "new_sessions"],
    typer.Option(help="When live sessions get the change."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change and its cost only.")]


def refresh(
    profile: Annotated[str | None, typer.Option(help="Default: the session's, or `default`.")] = None,
    session: Annotated[str | None, typer.Option(help="Refresh this session alone.")] = None,
    mode: Mode = "next_turn",
    deadline: Annotated[
        str | None, typer.Option(help="For when_cold and append: the longest wait, such as 1h.")
    ] = None,
    percent: Annotated[float, typer.Option(help="The share of sessions that get it.")] = 100,
    version: Annotated[str | None, typer.Option(help="Roll this version out in place of the files.")] = None,
    steps: Annotated[str | None, typer.Option(help="A guarded rollout's shares, such as 5,25,100.")] = None,
    step_turns: Annotated[
        int | None, typer.Option(help="The turns that the version needs in a step.")
    ] = None,
    step_time: Annotated[
        str | None, typer.Option(help="The shortest that a step lasts, such as 10m.")
    ] = None,
    guard: Annotated[
        list[str] | None, typer.Option(help="How much worse it may be, such as failures=0.02,cost=off.")
    ] = None,
    wait: rollouts.Wait = False,
    dry_run: DryRun = False,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Publish a profile's files and roll them out to live sessions."""
    from app.schemas.refresh import RefreshIn
    from app.values.rollouts import RefreshOut

    if wait and steps is None:
        raise StartupError("--wait goes with --steps, such as --steps 5,25,100.")
    body = body_of(
        RefreshIn,
        profile=profile,
        session_id=session,
        mode=mode,
        deadline=deadline,
        percent=percent,
        version=version,
        dry_run=dry_run,
        steps=None if steps is None else [_number(each) for each in steps.split(",")],
        step_turns=step_turns,
        step_time=None if step_time is None else _number(step_time),
        guard=_margins(",".join(guard)) if guard else None,
    )
    with connect(url, api_key) as client:
        done = client.ask(RefreshOut, "POST", ["refresh"], body)
        if not as_json:
            say_refresh(done)
        if wait and done.epoch is not None:
            rollouts.wait_for(client, done.epoch, as_json=as_json)
        elif as_json:
            say_json(done.model_dump(mode="json"))
        elif steps is not None and done.epoch is not None:
            say(f"The service takes it through its steps. {rollouts.how_to_follow(done.epoch)}")


def rollback(
    epoch: Annotated[
        int | None, typer.Argument(min=0, max=MAX_EPOCH, help="Default: the canary or the last full refresh.")
    ] = None,
    profile: Annotated[str | None, typer.Option(help="In place of an epoch. Default: `default`.")] = None,
    mode: Mode = "next_turn",
    version: Annotated[str | None, typer.Option(help="Restore this version, not the recorded one.")] = None,
    dry_run: DryRun = False,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Take back a canary or a refresh, from the sessions that have it or are due to get it."""
    from app.schemas.refresh import RollbackIn
    from app.values.rollouts import RefreshOut

    if epoch is not None and profile is not None:
        raise StartupError("Give an epoch or --profile, not both.")
    body = body_of(RollbackIn, mode=mode, version=version, dry_run=dry_run)
    with connect(url, api_key) as client:
        if epoch is None:
            latest = _latest(client, "default" if profile is None else profile)
            if latest.rolls_back is not None:
                _say_done_already(latest, version, as_json=as_json)
                return
            epoch = latest.epoch
        done = client.ask(RefreshOut, "POST", ["refresh", str(epoch), "rollback"], body)
    if as_json:
        say_json(done.model_dump(mode="json"))
        return
    say(f"Rolling back epoch {epoch} {'would restore' if dry_run else 'restores'} {done.version}.")
    say_refresh(done)


def _latest(client: "Client", profile: str) -> "RolloutOut":
    """Return the profile's newest epoch that can be rolled back, or a rollback that is newer still."""
    from app.values.rollouts import RolloutOut

    for each in client.items(RolloutOut, ["refresh"], {"profile": profile}, 5):
        if each.can_roll_back or each.rolls_back is not None:
            return each
    raise StartupError(f"There is no refresh of a profile {profile!r} to roll back.")


def _say_done_already(rollback: "RolloutOut", wanted: str | None, *, as_json: bool) -> None:
    """Report the last rollback. Going back further takes an epoch's number, so a repeat changes nothing."""
    done = (
        f"Epoch {rollback.epoch} has already rolled back epoch {rollback.rolls_back}, to {rollback.version}."
    )
    if wanted not in (None, rollback.version):
        raise StartupError(f"{done} To roll out {wanted}, use `warmprefix refresh --version`.")
    if as_json:
        say_json(rollback.model_dump(mode="json"))
    else:
        say(f"{done} Nothing was changed. To go back further, name an epoch from `warmprefix epochs list`.")


def _margins(text: str) -> dict[str, object]:
    """Read `failures=0.02,cost=off` as the body's `guard`."""
    pairs = (each.partition("=") for each in text.split(","))
    return {name.strip(): None if value.strip() == "off" else _number(value) for name, _, value in pairs}


def _number(text: str) -> float | str:
    """Return the text as a number if it is one. Anything else is left for the schema to take or to refuse."""
    try:
        return float(text)
    except ValueError:
        return text
