"""Decides what the simulated model says and what usage is reported for it."""

from dataclasses import replace

from app.simulator.cache import Lookup
from app.simulator.exchange import Request, Usage, pieces
from app.simulator.prompt import BYTES_PER_TOKEN, count_tokens
from app.simulator.recorded import Recorded
from app.simulator.script import Reply

REASONING = "The simulator is thinking."


def complete(reply: Reply | None, request: Request) -> Reply:
    """Fill in what the script leaves open. Only the default reply obeys the output cap."""
    reply = reply or _echo(request)
    if request.prewarm:
        return Reply(stop="length", usage=reply.usage, gate=reply.gate)
    if request.thinking and reply.reasoning is None:
        return replace(reply, reasoning=REASONING)
    return reply


def title(recorded: Recorded) -> Reply | None:
    """Answer a request for a title with the first words that the user wrote."""
    if recorded.purpose != "title":
        return None
    said = recorded.first_text.split("</turn_context>", 1)[-1]
    return Reply(" ".join(said.split()[:6]) or "Simulated title")


def measure(reply: Reply, request: Request, lookup: Lookup) -> Usage:
    said = (reply.reasoning or "") + reply.text + "".join(call.name + call.arguments for call in reply.calls)
    output = count_tokens(len(said.encode(errors="replace")))
    if isinstance(reply.usage, bool):
        return Usage(request.tokens, lookup.cached, lookup.written, output, lookup.written_long)
    given = reply.usage
    return Usage(
        given.get("input", request.tokens),
        given.get("cached", 0),
        given.get("write", 0),
        given.get("output", output),
        given.get("write_long") or 0,
    )


def before_gate(reply: Reply) -> int:
    """Return how many tokens a stream has written when it waits at the reply's gate."""
    first = pieces(reply.text, reply.chunks)[:1]
    return count_tokens(len(((reply.reasoning or "") + first[0]).encode(errors="replace"))) if first else 0


def _echo(request: Request) -> Reply:
    text = f"(Simulated reply.) You said: {request.user_text}".rstrip()
    if request.max_tokens is not None and len(text) > request.max_tokens * BYTES_PER_TOKEN:
        return Reply(text[: request.max_tokens * BYTES_PER_TOKEN], stop="length")
    return Reply(text)
