"""Decides which conversation a request continues, and how. Pure functions.

A wrong match can misfile a figure. It never changes a request.
"""

from collections.abc import Mapping
from enum import IntEnum
from itertools import takewhile

from xxhash import xxh3_64_intdigest

from app.services.relay.outline import Outline, combined
from app.values.base import Value
from app.values.diff import shared_length
from app.values.relay import Head, Keys, LastRequest

_TURNS_SEARCHED = 8
"""How far back a request is searched for the end of an earlier one."""
_NO_TOOLS = combined(())


class Link(IntEnum):
    """How a request relates to a conversation's last one. Between two conversations, the higher wins."""

    BRANCH = 1
    """It goes back to an earlier point: a regeneration, or the return from a side request."""
    COMPACTION = 2
    EDIT = 3
    REPEAT = 4
    EXTENSION = 5


class Scope(Value):
    """Whom a request belongs to. Only requests in one scope can be of one conversation."""

    tenant: str
    """Compared as it is, since a client can forge the digests."""
    seed: int
    """A digest of the tenant, the profile, the protocol, the user, and the client's name for it."""
    named: bool
    """Whether the client gave the conversation a name."""
    unique: bool = False
    """Whether the client never gives that name to another conversation."""
    compacted: bool = False
    """Whether the client says that it has compacted the history since its last request."""

    def key(self, *digests: int) -> int:
        return combined(digests, self.seed)

    def response_key(self, response_id: str) -> int:
        return self.key(xxh3_64_intdigest(response_id.encode()))


def link(last: LastRequest, request: Outline, scope: Scope) -> Link | None:
    """Return how the request relates to `last`, or None if it is not of that conversation."""
    if request.body.stateful:
        follows = scope.named or request.body.previous_response == last.baseline.response_id
        return Link.EXTENSION if follows else None
    old, new = last.messages, request.messages
    if not old or not new or is_side_request(last.head, request):
        return None
    if last.stateful:  # the client now sends the whole history, which was never seen
        goes_on = old[-1] in new and any(item.reply == last.reply for item in request.items if item.reply)
        return Link.EXTENSION if goes_on else None
    shared = shared_length(old, new)
    if shared == len(old) < len(new):
        return Link.EXTENSION
    if shared == len(old):  # without a name, an equal opening is another conversation's
        return Link.REPEAT if scope.named or request.has_reply() else None
    return _link_after_change(last, request, shared, scope)


def _link_after_change(last: LastRequest, request: Outline, shared: int, scope: Scope) -> Link | None:
    """Return the link of a request that has only its first `shared` messages in common with the last."""
    labelled = last.compacting or scope.compacted
    compacted = labelled or _is_condensed(last, request, shared, scope)
    if _holds_newest(last, request, shared, named=scope.named):
        return Link.COMPACTION if compacted else Link.EDIT

    # With the newest messages gone and no reply in the common part, only the name ties the two together.
    tied_by_name = scope.named and not request.has_reply(0, shared)
    if tied_by_name and labelled:
        return Link.COMPACTION
    if tied_by_name and last.had_replies and _is_same_agent(last.head, request):
        if compacted:
            return Link.COMPACTION
        dropped_oldest = shared == 0 and len(request.messages) < len(last.messages) and request.has_reply()
        if dropped_oldest:
            return Link.EDIT

    goes_back = shared > 0 and not request.has_reply(shared)
    return Link.BRANCH if goes_back else None


def best(candidates: Mapping[str, LastRequest], request: Outline, scope: Scope) -> str | None:
    """Return the id of the session that fits the request most closely, if any does."""
    replies, messages = {item.reply for item in request.items}, set(request.messages)
    ranked = [
        (
            found,
            len(messages.intersection(last.messages)),
            last.reply is not None and last.reply in replies,
            last.head == request.head,
            last.baseline.at,
            session_id,
        )
        for session_id, last in candidates.items()
        if (found := link(last, request, scope))
    ]
    return max(ranked)[-1] if ranked else None


def expected_key(request: Outline, scope: Scope) -> int | None:
    """Return the previous request's key, assuming that the client only added a reply and what follows it."""
    if previous := request.body.previous_response:
        return scope.response_key(previous)
    starts = turn_starts(request, 1)
    return scope.key(*request.messages[: starts[0]]) if starts else None


def search_keys(request: Outline, scope: Scope) -> dict[str, list[int]]:
    """Return the keys to search the database for, by field of `Keys`. A new conversation has none."""
    found = {"origin": [scope.key()]} if scope.named else {}
    if previous := request.body.previous_response:
        return found | {"response": [scope.response_key(previous)]}
    starts, messages = turn_starts(request, _TURNS_SEARCHED), request.messages
    if not starts:
        return found
    history = [scope.key(*messages[:end]) for end in (*starts, len(messages))]
    if scope.named:
        return found | {"history": history}
    replies = [item.reply for item in request.items[starts[-1] :] if item.reply is not None]
    return {
        "origin": history[:1],
        "history": history,
        "tail": [scope.key(*messages[end - 2 : end]) for end in starts if end > 1],
        "reply": [scope.key(reply) for reply in replies[-4 * _TURNS_SEARCHED :]],
    }


def keys(last: LastRequest, request: Outline, scope: Scope, how: Link | None) -> Keys:
    """Return the keys that a conversation is found by, once `request` has been answered and is `last`."""
    response_id, kept = last.baseline.response_id, request.body.is_stored
    found = Keys(
        history=scope.key(*last.messages) if last.messages else None,
        response=scope.response_key(response_id) if response_id and kept else None,
    )
    if scope.named:
        return found.replace(origin=scope.key())
    return found.replace(
        origin=expected_key(request, scope) if how else None,
        tail=scope.key(*last.messages[-2:]) if len(last.messages) > 1 else None,
        reply=None if last.reply is None else scope.key(last.reply),
    )


def turn_starts(request: Outline, most: int) -> list[int]:
    """Return where the model's newest turns begin, newest first. An earlier request ended at each."""
    starts: list[int] = []
    items = request.items
    for at in range(len(items) - 1, 0, -1):
        if items[at].role == "assistant" and items[at - 1].role != "assistant":
            starts.append(at)
            if len(starts) == most:
                break
    return starts


def _is_condensed(last: LastRequest, request: Outline, shared: int, scope: Scope) -> bool:
    """Whether a provider's compaction item, or a few new messages, stand where many others stood.

    A client that only drops its oldest messages puts nothing in their place.
    """
    known, changed = set(last.messages), request.items[shared:]
    if any(item.compaction and item.digest not in known for item in changed):
        return True
    # The last message is the new question, unless it is all that is left of a conversation known by name.
    earlier = changed if scope.unique and len(request.items) == 1 else changed[:-1]
    replacements = len(
        list(takewhile(lambda item: item.digest not in known and item.role != "assistant", earlier))
    )
    kept = set(request.messages)
    dropped = sum(message not in kept for message in last.messages[shared:])
    return 0 < replacements < dropped and len(request.messages) < len(last.messages)


def _holds_newest(last: LastRequest, request: Outline, shared: int, *, named: bool) -> bool:
    """Whether the request holds the conversation's newest reply or message, after the point of change."""
    rest, newest = request.messages[shared:], last.messages[-1]
    if last.reply is not None and any(item.reply == last.reply for item in request.items[shared:]):
        # Without a name, a stock reply such as "OK" could be anyone's.
        return named or request.head == last.head or not set(request.messages).isdisjoint(last.messages)
    if named and rest[-1:] == (newest,) and len(request.messages) == len(last.messages):
        return request.has_reply(shared)
    return newest in rest and request.has_reply(shared + rest.index(newest))


def _is_same_agent(earlier: Head, request: Outline) -> bool:
    """Whether the request has the earlier one's tools or, if neither has any, its system prompt."""
    return request.head.tools == earlier.tools and (
        bool(request.tools) or request.head.system == earlier.system
    )


def is_side_request(earlier: Head, request: Outline) -> bool:
    """Whether it asks about the history, such as for a title, with a prompt of its own and no tools."""
    asked = bool(request.items) and request.items[-1].role == "user" and not request.body.stateful
    return asked and stands_beside(earlier, request.head)


def stands_beside(main: Head, other: Head) -> bool:
    """Whether `other` has none of the tools of `main`, and another system prompt."""
    return other.tools == _NO_TOOLS != main.tools and other.system != main.system
