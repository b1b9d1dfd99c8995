"""Chooses the endpoint of a relayed request. The relay never retries, so it steers the client's retry."""

from cachetools import LRUCache

from app.providers.errors import retry_after
from app.providers.exchange import Response
from app.services.model_calls.targets import Target
from app.services.relay import headers
from app.services.relay.body import Body
from app.services.relay.request import Incoming, Prepared
from app.values.base import Clock

_AVOIDED_SECONDS = 30
"""This is well within a cache's lifetime, so a conversation that comes back finds its prefix still there."""


class Routing:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._avoided_until: LRUCache[tuple[str, int | None], float] = LRUCache(20_000)
        """By endpoint and conversation. Under None, every conversation avoids the endpoint."""

    def choose(self, incoming: Incoming, body: Body | None, target: Target) -> str:
        """Return the conversation's own endpoint or, while it avoids that, the one that is free soonest."""
        if len(target.endpoints) == 1:
            return next(iter(target.endpoints))
        name, now = _name(incoming, body), self._clock()

        def free_at(endpoint: str) -> float:
            avoiders = (None, _conversation(incoming, name)) if _can_move(body) else (None,)
            return max(now, *(self._avoided_until.get((endpoint, who), 0) for who in avoiders))

        return min(target.route(name, None), key=free_at)

    def unreachable(self, request: Prepared) -> None:
        """Keep every conversation away from an endpoint whose connection failed."""
        self._avoided_until[request.endpoint, None] = self._clock() + _AVOIDED_SECONDS

    def busy(self, request: Prepared, response: Response) -> None:
        """Keep one conversation away from an endpoint that turned it down for now.

        The others stay with their caches, since the cause may be this client's own key or request.
        """
        if len(request.target.endpoints) > 1:
            who = _conversation(request.incoming, _name(request.incoming, request.body))
            self._avoided_until[request.endpoint, who] = (
                self._clock() + (retry_after(response.text_headers()) or 0) + _AVOIDED_SECONDS
            )


def _name(incoming: Incoming, body: Body | None) -> str:
    name: object = headers.conversation_name(incoming.headers) or None
    # A background call has to go where the fetch of its result will, and that has no messages.
    if not name and body and body.watchable and not body.value("background"):
        name = tuple(first.item.digest for first in body.history[body.messages_start :][:1])
    return str(name)


def _conversation(incoming: Incoming, name: str) -> int:
    return hash((incoming.tenant, incoming.version.profile, name))


def _can_move(body: Body | None) -> bool:
    """Whether the request needs nothing that only its usual endpoint has stored, or will be asked for."""
    return body is not None and not body.stateful and not body.value("background")
