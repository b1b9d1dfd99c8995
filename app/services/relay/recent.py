"""Remembers the conversations that this replica has just relayed, in bounded memory."""

from dataclasses import dataclass

from cachetools import LRUCache

from app.services.model_calls.settle import ModelCall
from app.services.relay import matching
from app.services.relay.request import Observation
from app.values.relay import Head

_KEYS = 50_000
_SESSIONS_PER_KEY = 16
_ACTIVE_SECONDS = 300
_Key = tuple[str, int]
"""A tenant, and a key of its conversations."""


@dataclass(slots=True)
class _End:
    """The end of a session's history. Sessions whose histories are equal have their ends under one key."""

    session_id: str
    at: float
    head: Head
    reply: int | None


class Recent:
    def __init__(self) -> None:
        self._ends: LRUCache[_Key, list[_End]] = LRUCache(_KEYS)
        self._claimed: LRUCache[str, tuple[_Key, _End]] = LRUCache(_KEYS)
        self._began_at: LRUCache[str, float] = LRUCache(_KEYS)
        self._closed: LRUCache[str, float] = LRUCache(_KEYS)

    def expect(self, digest: int, call: ModelCall, head: Head, reply: int | None = None) -> None:
        """Note that the session's next request should lead to `digest`."""
        key = call.tenant, digest
        others = [end for end in self._ends.get(key) or () if end.session_id != call.session_id]
        self._ends[key] = [*others[1 - _SESSIONS_PER_KEY :], _End(call.session_id, call.at, head, reply)]

    def claim(self, seen: Observation, now: float) -> str | None:
        """Return the session that the request plainly extends. No other request can then claim it there."""
        request = seen.outline
        if (digest := matching.expected_key(request, seen.scope)) is None:
            return None
        key = seen.scope.tenant, digest
        ends = self._ends.get(key) or []
        ends[:] = [end for end in ends if not self._closed.get(end.session_id)]
        if not (fitting := [end for end in ends if not matching.is_side_request(end.head, request)]):
            return None
        replies = {item.reply for item in request.items} if len(fitting) > 1 else ()
        # Among equals that are still active, the first to have been answered is likely the first to go on.
        found = max(
            fitting,
            key=lambda end: (
                end.reply in replies,
                end.head == request.head,
                min(end.at, now - _ACTIVE_SECONDS),
            ),
        )
        ends.remove(found)
        if not ends:
            self._ends.pop(key, None)
        self._claimed[found.session_id] = key, found
        return found.session_id

    def give_back(self, session_id: str) -> bool:
        """Undo the claim of a request that was refused, if it made one, so that its next try can claim."""
        if claimed := self._claimed.pop(session_id, None):
            self._ends.setdefault(claimed[0], []).append(claimed[1])
        return claimed is not None

    def began(self, call: ModelCall) -> None:
        """Note that the provider has accepted this request, so that its session is no longer idle."""
        self._began_at[call.session_id] = call.at
        self._claimed.pop(call.session_id, None)

    def is_newest(self, call: ModelCall) -> bool:
        """Whether no later request of this call's session has begun here."""
        return self._began_at.get(call.session_id) == call.at

    def forget(self, session_id: str, now: float) -> None:
        self._closed[session_id] = now

    def closed_during(self, call: ModelCall) -> bool:
        """Whether the session was ended or erased while this call was under way."""
        return (at := self._closed.get(call.session_id)) is not None and at >= call.at
