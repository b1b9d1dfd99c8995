"""What a reply's ending means for the log and for the reply's tool calls. Pure functions."""

from collections.abc import Sequence

from app.providers import Wire
from app.services.tools import rounds
from app.values.calls import Reply
from app.values.messages import Entry, Message, Role
from app.values.sessions import OpenCall

MAX_FAILED_ROUNDS = 3
"""A turn ends once so many replies in a row have made only calls that cannot be run."""
_WITHHELD = "[Left out, because the model refused to answer it.]"


def exchange(
    wire: Wire, sent: Sequence[Entry], reply: Reply, *, goes_on: bool, withholds: bool
) -> list[Entry]:
    """Return the entries that join the log for a request and its reply.

    Providers want a message between two of the user's, so an empty reply is stored as a stand-in.
    """
    if withholds:
        return [*_withheld(wire, sent), wire.encode(Message(Role.ASSISTANT))]
    if reply.entry is not None:
        return [*sent, reply.entry]
    return list(sent) if goes_on else [*sent, wire.encode(Message(Role.ASSISTANT))]


def none_can_run(calls: Sequence[OpenCall]) -> bool:
    """Return whether every call of a round was answered with an error as soon as it was made."""
    return bool(calls) and all(opened.result for opened in calls)


def without_server_calls(calls: Sequence[OpenCall]) -> tuple[OpenCall, ...]:
    """Refuse the server calls of a reply that was cut off: the model would never learn what they did."""
    why = rounds.not_run("its reply was cut off by the output limit.")
    return tuple(
        opened if opened.for_client or opened.result else rounds.refused(opened.call, why) for opened in calls
    )


def _withheld(wire: Wire, sent: Sequence[Entry]) -> list[Entry]:
    """Replace the refused messages with placeholders, or every later request would be refused too."""
    start = max((n for n, entry in enumerate(sent, 1) if entry.role is Role.ASSISTANT), default=0)
    entries = list(sent[:start])
    for entry in sent[start:]:
        if entry.role is Role.TOOL:
            results = (result.replace(content=_WITHHELD) for result in wire.decode(entry).results)
            entries.append(wire.encode(Message(Role.TOOL, tuple(results))))
        elif entry.role is Role.USER:
            entries.append(wire.encode(Message.of(Role.USER, _WITHHELD)))
    return entries
