"""The `chat` command, which holds a conversation with a running service."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.connection import connect
from app.cli.terminal import complain, dollars, say
from app.errors import Problem

if TYPE_CHECKING:
    from app.cli.client import Client

_GREY = "bright_black"


def chat(
    url: Annotated[
        str, typer.Option(envvar="WARMPREFIX_URL", help="Where the service is.")
    ] = "http://127.0.0.1:8000",
    api_key: Annotated[str | None, typer.Option(envvar="WARMPREFIX_KEY", help="An API key.")] = None,
    profile: Annotated[str | None, typer.Option(help="The profile of the new session.")] = None,
    session: Annotated[str | None, typer.Option(help="Go on with this session instead.")] = None,
) -> None:
    """Talk to a running service, a line a turn, and see what each turn read from cache."""
    from app.cli.client import Resource

    if profile and session:
        raise typer.BadParameter("a session keeps its profile; give one or the other", param_hint="--profile")
    failed = False
    with connect(url, api_key) as client:
        if session:
            session_id = client.ask(Resource, "GET", ["sessions", session]).id
        else:
            session_id = client.ask(
                Resource, "POST", ["sessions"], {"profile": profile} if profile else {}
            ).id
        say(f"Session {session_id}. Ctrl-C stops a reply, and Ctrl-D leaves.", _GREY)
        for text in _lines():
            try:
                _take_turn(client, session_id, text)
            except Problem as problem:
                complain(f"error: {problem.detail}")
                failed = True
    if failed and not sys.stdin.isatty():
        raise typer.Exit(1)


def _lines() -> Iterator[str]:
    interactive = sys.stdin.isatty()
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401  gives input() line editing and history
    with suppress(EOFError):
        while True:
            if (line := input("> " if interactive else "")).strip():
                yield line


def _take_turn(client: "Client", session_id: str, text: str) -> None:
    from app.cli.client import Resource

    turn_id = None
    try:
        for name, data in client.turn(session_id, text):
            match name:
                case "turn.started":
                    turn_id = data["id"]
                case "text.delta":
                    say(data["text"], end="")
                case "tool.call":
                    say(f"[calls {data['name']}]", _GREY)
                case "turn.finished":
                    _say_outcome(data)
    except KeyboardInterrupt:
        if turn_id is None:
            raise
        cancelled = client.ask(Resource, "POST", ["sessions", session_id, "turns", turn_id, "cancel"])
        _say_outcome(cancelled.model_dump())


def _say_outcome(turn: dict[str, Any]) -> None:
    say()
    if error := turn.get("error"):
        raise Problem(error.get("status", 502), error["code"], error["detail"])
    for notice in turn["notices"]:
        say(f"[{notice['text']}]", _GREY)
    if turn["status"] != "completed":
        say(f"[{turn['status']}]", "yellow")
    if turn["cache"]:
        say(
            f"[{cache_line(turn['cache'], turn['usage'] or {})}]",
            "yellow" if turn["cache"]["cause"] else _GREY,
        )


def cache_line(cache: dict[str, Any], usage: dict[str, Any]) -> str:
    parts = [f"prefix {cache['prefix']}"]
    total, cached = usage.get("input_tokens"), usage.get("cached_tokens")
    if total and cached is not None:
        parts.append(f"{cached:,} of {total:,} tokens from cache ({cached / total:.0%})")
    else:
        parts.append("cache use not reported")
    if cache["cause"]:
        lost = "" if cache["lost_tokens"] is None else f", {cache['lost_tokens']:,} tokens lost"
        parts.append(f"break: {cache['cause']}{lost}")
    if usage.get("cost_usd") is not None:
        parts.append(dollars(usage["cost_usd"]))
    return "; ".join(parts)
