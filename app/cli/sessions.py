"""The commands that list and show sessions."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.connection import AdminKey, Url, connect
from app.cli.terminal import AsJson, dollars, moment, say, say_facts, say_json, say_table

if TYPE_CHECKING:
    from app.schemas.sessions import SessionOut, TotalsOut


def list_sessions(
    profile: Annotated[str | None, typer.Option(help="Only this profile's.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    status: Annotated[Literal["open", "ended"] | None, typer.Option(help="Only those that are so.")] = None,
    version: Annotated[str | None, typer.Option(help="Only those on this version.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The most to show.")] = 20,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, newest first."""
    from app.schemas.sessions import SessionOut

    filters = {"profile": profile, "tenant": tenant, "user": user, "status": status, "version": version}
    with connect(url, api_key) as client:
        found = client.listing(SessionOut, ["sessions"], filters, limit)
    if as_json:
        say_json([session.model_dump(mode="json") for session in found])
    elif not found:
        say("No sessions.")
    else:
        headings = ("Session", "Profile", "User", "Status", "Turns", "Cached", "Last active")
        say_table(headings, map(_row, found))


def show_session(
    session_id: Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")],
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Show a session and its transcript."""
    from app.schemas.messages import MessageOut
    from app.schemas.sessions import SessionOut

    with connect(url, api_key) as client:
        session = client.ask(SessionOut, "GET", ["sessions", session_id])
        messages = client.listing(MessageOut, ["sessions", session_id, "messages"], {}, None)
    if as_json:
        transcript = [message.model_dump(mode="json") for message in messages]
        say_json(session.model_dump(mode="json") | {"messages": transcript})
        return
    say_facts(
        {
            "Session": session.id,
            "Tenant": session.tenant,
            "Profile": session.profile,
            "Version": session.version,
            "Epoch": str(session.epoch),
            "User": session.user,
            "Status": session.status,
            "Created": moment(session.created_at),
            "Turns": session.totals.turns,
            "Input tokens": session.totals.input_tokens,
            "From cache": _cached_share(session.totals),
            "Output tokens": session.totals.output_tokens,
            "Cost": dollars(session.totals.cost_usd),
        }
    )
    for message in messages:
        say(f"\n{message.role.value}, {moment(message.created_at)}", "cyan")
        calls = [f"[calls {call.name} with {call.arguments}]" for call in message.tool_calls]
        files = [f"[{attachment.type}]" for attachment in message.attachments]
        # Indented, so that no message can pass for the heading of another.
        for text in "\n".join(filter(None, (message.text, *files, *calls))).split("\n"):
            say(f"  {text}")


def _row(session: "SessionOut") -> tuple[object, ...]:
    share, active = _cached_share(session.totals), moment(session.updated_at)
    return session.id, session.profile, session.user, session.status, session.totals.turns, share, active


def _cached_share(totals: "TotalsOut") -> str | None:
    if not totals.input_tokens or totals.cached_tokens is None:
        return None
    return f"{totals.cached_tokens / totals.input_tokens:.0%}"
