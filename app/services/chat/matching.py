"""Finds the places from which a client's history could go on. One read, and nothing changes."""

from contextlib import suppress
from functools import partial

from app.errors import Conflict, NotFound
from app.services.chat.digests import Chain, with_asides, wording_of
from app.services.chat.drift import small_drift
from app.services.chat.following import following
from app.services.chat.request import ChatRequest
from app.services.chat.side_requests import hints_at_side_request, is_side_request
from app.store import blocks, history_index, session_queue
from app.store.history_index import HistoryIndexEntry
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.sessions import Caller, Session

MAX_CANDIDATES = 8
MAX_TRIED = 2


class Match(Value):
    """A point in a session, and how the request relates to it."""

    snapshot: SessionSnapshot
    stored: int = 0
    """How many of the request's messages the session has already."""
    indexed: HistoryIndexEntry | None = None
    replayed: bool = True
    whole: bool = True
    """False if the session holds messages that the request leaves out."""


class Found(Value):
    present: tuple[Match, ...] = ()
    """Sessions that stand where the history ends, best first."""
    past: tuple[Match, ...] = ()
    """Turns that could be forked, best first."""
    named: str | None = None
    """The open session that the request's name stands for."""
    side: bool = False
    """Whether it is a side request, which must leave the conversation's session as it is."""


def check_named(session: Session, request: ChatRequest) -> None:
    if request.user not in (None, session.user) and session.user is not None:
        raise NotFound("session", session.id)
    if request.profile != session.profile:
        detail = (
            f"This session runs on the profile {session.profile!r}. Send that as `model`, or no X-Session-Id."
        )
        raise Conflict("wrong_profile", detail)


def find(tx: Tx, caller: Caller, request: ChatRequest, chain: Chain, instructions: str) -> Found:
    """`instructions` is the digest of the request's system prompt."""
    lookup, side = _Lookup(tx, caller, request, chain, instructions), is_side_request(request)
    named, digests = lookup.named, list(chain.ends)
    named_id = named.session.id if named and named.session.status == "open" else None

    matches = lookup.matches_at(digests.pop()) if digests else []
    if (
        named
        and not side
        and not any(map(lookup.is_named, matches))
        and (found := following(tx, named.session, request))
    ):
        matches = present = [Match(named, found.stored, found.indexed, found.stored > 0, found.whole)]
        past = []
    else:
        if not matches and digests and (known := history_index.known(tx, digests)):
            matches = lookup.matches_at(max(known, key=chain.ends.__getitem__))
        present = [match for match in matches if match.stored == request.past and _is_present(match)]
        present.sort(key=lambda match: match.snapshot.fence != 0)
        past = matches[:MAX_TRIED]

    if matches and lookup.is_other_task(matches[0], side=side):
        return Found(named=named_id, side=True)
    return Found(() if side else tuple(present[:MAX_TRIED]), tuple(past), named_id, side)


class _Lookup:
    def __init__(self, tx: Tx, caller: Caller, request: ChatRequest, chain: Chain, instructions: str) -> None:
        self._tx = tx
        self._tenant = caller.own_tenant
        self._request = request
        self._chain = chain
        self._instructions = instructions
        self.named: SessionSnapshot | None = None
        if request.session_id is not None:
            self.named = session_queue.snapshot(tx, request.session_id, caller.tenant)
        elif request.name and (found := self._matches(history_index.find(tx, chain.root, 1), 0)):
            self.named = found[0].snapshot

    def is_named(self, match: Match) -> bool:
        return self.named is not None and match.snapshot.session.lineage == self.named.session.lineage

    def matches_at(self, digest: str) -> list[Match]:
        """Where this history ends, in sessions that hold nothing of another client's."""
        tx, request, stored = self._tx, self._request, self._chain.ends[digest]
        named_id = self.named.session.id if self.named else ""
        if not (found := history_index.find(tx, digest, MAX_CANDIDATES, session_id=named_id)):
            return []
        if request.named:
            matches_at = self._matches(found, stored)
            if own := list(filter(self.is_named, matches_at)) or (matches_at if request.name else []):
                return own
        # The only chat that has had all of this history is the client's, whatever has become of its prompt.
        complete = stored == request.past
        if complete and len(found) == 1:
            return self._matches(found, stored)
        alike = self._told_alike(digest, stored)
        return self._matches(
            alike or (found if complete and history_index.of_one_lineage(tx, digest) else []), stored
        )

    def is_other_task(self, match: Match, *, side: bool) -> bool:
        """Whether it is a side request under a prompt of its own, to which the session's cache is no use."""
        request = self._request
        if match.indexed and match.indexed.instructions == self._instructions:
            return False
        if not side and not (request.instructions and hints_at_side_request(request)):
            return False
        pinned = blocks.get_setup(self._tx, match.snapshot.session.state.setup).instructions
        return small_drift(pinned, request.instructions) is None

    def _told_alike(self, digest: str, stored: int) -> list[HistoryIndexEntry]:
        extras = with_asides("", self._request.messages[:stored])
        told = partial(history_index.find_told, self._tx, digest, MAX_CANDIDATES, extras=extras)
        return told(instructions=self._instructions) or told(wording=wording_of(self._request.instructions))

    def _matches(self, found: list[HistoryIndexEntry], stored: int) -> list[Match]:
        matches_at, request = [], self._request
        for indexed in found:
            # An imported mark can have any digest, and a session may have been erased since it was read.
            with suppress(NotFound):
                snapshot = session_queue.snapshot(self._tx, indexed.session_id, self._tenant)
                if (snapshot.session.user, snapshot.session.profile) == (request.user, request.profile):
                    matches_at.append(Match(snapshot, stored, indexed))
        return matches_at


def _is_present(match: Match) -> bool:
    session = match.snapshot.session
    return (
        match.indexed is not None
        and session.status == "open"
        and session.state.last_turn == match.indexed.turn_id
    )
