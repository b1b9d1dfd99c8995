"""Finds the places from which a client's history could go on. One read, and nothing changes."""

from contextlib import suppress
from functools import reduce

from app.errors import NotFound
from app.services.chat import edits
from app.services.chat.digests import Chain, digest_of
from app.services.chat.edits import Base
from app.services.chat.following import likeness
from app.services.chat.request import ChatRequest
from app.services.chat.side_requests import is_side_request
from app.store import history_index, sessions
from app.store.history_index import Hint, HistoryIndexEntry, Owner
from app.store.session_queue import SessionSnapshot, snapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Role


class Match(Value):
    """A session, and how the request relates to it."""

    snapshot: SessionSnapshot
    fork_at: str | None = None
    """The turn at which to fork it first."""
    mark: HistoryIndexEntry | None = None
    """What the client sent with the turn that the request follows."""
    whole: bool = True
    """False if the session holds messages that the request leaves out."""
    base: Base | None = None
    """Set if the history differs from the session's: the last point that they share."""
    is_guess: bool = False
    """Whether another chat could have the little that ties the request to the session."""


class Lookup:
    def __init__(self, owner: Owner, request: ChatRequest, chain: Chain, lineage: str) -> None:
        """`lineage` is that of the session whose id the request gives."""
        self._owner, self._request, self._chain, self._lineage = owner, request, chain, lineage
        self.side = not request.by_id and is_side_request(request)
        """Whether it is a side request, which must leave the conversation's session as it is."""
        self.named: SessionSnapshot | None = None

    def private(self, digest: str) -> str:
        """A digest under which a session's id is needed too, because it stands for only part of a history."""
        return digest_of(self._lineage + digest)

    def find(self, tx: Tx) -> list[Match]:
        """Best first. Matching only saves work: without a match, the history is imported."""
        request = self._request
        with suppress(NotFound):  # a session can be erased between two statements
            if request.by_id:
                self.named = snapshot(tx, request.named or "")
            elif request.name and (marks := history_index.find(tx, self._owner, [self._chain.root])):
                self.named = snapshot(tx, marks[0].session_id)
            if self.side:
                sent = digest_of(request.instructions)
                return [m for m in self._exact(tx) if m.fork_at and m.mark and m.mark.instructions == sent]
            return (self._exact(tx, self._lineage) or self._inexact(tx)) if request.past else self._lone(tx)
        return []

    def affinity(self, tx: Tx) -> str | None:
        """That of some chat that has had this history, whose cache an import of equal bytes can read."""
        marks = history_index.find(tx, self._owner, [self._chain.digest])
        found = sessions.find(tx, marks[0].session_id, None) if marks else None
        return found.affinity if found else None

    def _lone(self, tx: Tx) -> list[Match]:
        """A request with no reply in it is a new start, unless its client sends only what is new."""
        named, request = self.named, self._request
        if named is None or not (request.by_id or named.session.status == "open"):
            return []
        state = named.session.state
        mark = _mark(tx, Hint(named.session.id, state.last_turn or ""))
        answers = request.messages[0].role is Role.TOOL and (request.by_id or state.awaited)
        if mark and mark.replayed and not answers and named.session.status == "open":
            return []
        return [Match(named, mark=mark, whole=not state.last_message_number)]

    def _exact(self, tx: Tx, lineage: str = "") -> list[Match]:
        """Where this very history ends."""
        digest = self._chain.digest
        digests = [digest, self.private(digest)] if self._request.named else [digest]
        if not digest or not (lineage or self._names_one(tx, digests)):
            return []
        named_id = self.named.session.id if self.named else ""
        matches = [
            match
            for mark in history_index.find(tx, self._owner, digests, lineage, first=named_id)
            if self._holds(mark, digest)
            for match in _from(snapshot(tx, mark.session_id), mark.turn_id, mark, mark.digest == digest)
        ]
        return sorted(matches, key=lambda match: (match.fork_at is not None, match.snapshot.fence != 0))[:4]

    def _inexact(self, tx: Tx) -> list[Match]:
        """The chat that the request continues by its name or its last reply, or that began as it does."""
        request, (respelled, reply, without_ids) = self._request, self._chain.hints()
        if hint := self._hinted(tx, respelled):
            return _from(snapshot(tx, hint.session_id), hint.turn_id, _mark(tx, hint), whole=True)
        by_ids = self._hinted(tx, reply) if reply != without_ids else None
        newest = by_ids or self._hinted(tx, without_ids)
        hint = self._hinted(tx, self._chain.digest) or newest
        if (chat := snapshot(tx, hint.session_id) if hint else self.named) is None:
            return self._begun_alike(tx)

        session, state = chat.session, chat.session.state
        last = Hint(session.id, state.last_turn or "")
        alike = likeness(tx, session, request) if request.named else "none"
        found = _from(chat, state.last_turn, _mark(tx, last), whole=alike != "trimmed")
        if alike in ("whole", "trimmed"):
            return found
        # Only a request that carries the newest reply may change the session itself.
        in_place = newest == last or alike == "last reply" or not state.last_message_number
        if not in_place and self._lineage and (elsewhere := self._exact(tx)):
            return elsewhere
        base = edits.base_of(tx, session, self._shared(tx, session.lineage))
        is_guess = not (request.named or by_ids)
        return [match.replace(base=base, is_guess=is_guess) for match in found if in_place or match.fork_at]

    def _begun_alike(self, tx: Tx) -> list[Match]:
        for length, mark in self._shared(tx, "")[:1]:
            if length < self._request.past and self._names_one(tx, [mark.digest]):
                chat = snapshot(tx, mark.session_id)
                base = edits.base_of(tx, chat.session, [(length, mark)])
                return [Match(chat, mark.turn_id, mark, base=base, is_guess=not self._request.name)]
        return []

    def _hinted(self, tx: Tx, digest: str) -> Hint | None:
        hints = history_index.hinted(tx, self._owner, self.private(digest))
        return next(iter(hints.values())) if len(hints) == 1 or (hints and self._request.named) else None

    def _names_one(self, tx: Tx, digests: list[str]) -> bool:
        """Whether all who have had this history are one chat. Under a name of the client's, they are."""
        return bool(self._request.name) or history_index.of_one_lineage(tx, self._owner, digests)

    def _shared(self, tx: Tx, lineage: str) -> list[tuple[int, HistoryIndexEntry]]:
        """The longest beginnings of the history that are known, each with its length."""
        ends = self._chain.ends
        known = sorted(history_index.known(tx, list(ends), lineage), key=ends.__getitem__, reverse=True)
        return [
            (ends[digest].length, mark)
            for digest in known[:3]
            for mark in history_index.find(tx, self._owner, [digest], lineage)
            if self._holds(mark, digest)
        ]

    def _holds(self, mark: HistoryIndexEntry, digest: str) -> bool:
        """The first release's `extras` are a running digest of the system messages, if there are any."""
        end = self._chain.ends[digest]
        if not mark.is_from_first_release:
            return mark.extras == end.extras
        asides = [m.text for m in self._request.messages[: end.length] if m.role is Role.SYSTEM]
        return not asides or mark.extras == reduce(lambda told, text: digest_of(told + text), asides, "")


def _from(
    chat: SessionSnapshot, turn_id: str | None, mark: HistoryIndexEntry | None, whole: bool
) -> list[Match]:
    """The session itself if it still stands at that turn, and then a fork, in case it is busy."""
    session, match = chat.session, Match(chat, None, mark, whole)
    stands = session.status == "open" and session.state.last_turn == turn_id
    return [match] * stands + [match.replace(fork_at=turn_id)] * (turn_id is not None)


def _mark(tx: Tx, turn: Hint) -> HistoryIndexEntry | None:
    return next(iter(history_index.of_turn(tx, turn.session_id, turn.turn_id)), None)
