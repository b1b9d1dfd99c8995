"""The `advise` command, which compares idle policies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.terminal import AsJson, dollars, say, say_json, say_table

if TYPE_CHECKING:
    from app.values.idle import AdviceOut


def advise(
    profile: Annotated[str, typer.Option(help="Whose traffic, prices and cache lifetime.")] = "default",
    trace: Annotated[
        Path | None, typer.Option(help="Replay this CSV file of requests in place of the ledger.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what each way to treat idle sessions would have cost, and the settings of the best."""
    from app.cli.local import local_services, open_database
    from app.services.idle.trace_files import read_traces

    traces = read_traces(trace) if trace else None
    with local_services() as (services, runner):
        open_database(services)
        advisor = services.advisor
        advice = runner.run(advisor.on_traces(profile, traces) if traces else advisor.on_ledger(profile))
    if as_json:
        say_json(advice.model_dump(mode="json"))
        return
    if advice.skipped_requests:
        say(
            f"{advice.skipped_requests:,} requests are left out: their price or cache lifetime is unknown.",
            "yellow",
        )
    if advice.best is None:
        say(f"The profile {profile} has no traffic to replay.")
    else:
        _say_advice(advice)


def _say_advice(advice: "AdviceOut") -> None:
    from app.services.idle.comparison import IDLE_COMPACTION

    policies = {policy.name: policy for policy in advice.policies}
    plain, best = policies["none"].cost_usd or 1, policies[advice.best or "none"]
    say(f"Replayed {advice.requests:,} requests of {advice.sessions:,} sessions.\n")
    say_table(
        ("Policy", "Cost", "Against none", "Pings", "Summaries"),
        (
            (p.name, dollars(p.cost_usd), f"{p.cost_usd / plain:.3f}", p.pings, p.summaries)
            for p in advice.policies
        ),
    )
    for title, spend in (("pings", advice.pings), ("idle summaries", advice.summaries)):
        if spend and spend.calls:
            cost, saved = dollars(spend.cost_usd), dollars(spend.saved_usd)
            say(f"\nIn fact, {spend.calls:,} {title} cost {cost} and saved {saved}.")
    say(f"\nThe best is {best.name}. In profile.toml:\n\n{best.settings}")
    if (compacting := policies[IDLE_COMPACTION]).cost_usd < best.cost_usd:
        say("\nThis costs less still, but a model forgets what a summary leaves out:\n")
        say(compacting.settings or "")
