"""Finds the places from which a client's history could go on. One read, and nothing changes."""

from contextlib import suppress
from functools import reduce

from app.errors import NotFound
from app.services.chat import edits
from app.services.chat.digests import Chain, digest_of
from app.services.chat.edits import Base
from app.services.chat.following import History, Likeness
from app.services.chat.request import ChatRequest
from app.store import chats, history_index, sessions
from app.store.history_index import HistoryIndexEntry, Owner, TurnRef
from app.store.session_queue import SessionSnapshot, snapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Role

TRIMMED = "trimmed"
"""A hint that the session holds messages which its client has stopped sending."""
_BRANCHES_TRIED = 8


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
    is_same_chat: bool = True
    """Whether a fork for the request is a branch of the session's chat, and so is erased with it."""
    repeats: str | None = None
    """A turn that answered the same request. The new one goes on from its last effect."""
    edited_by: str | None = None
    """A turn that has made the same edit. What the session had learned before it belongs to this history."""

    @property
    def last_shared(self) -> str | None:
        """The last turn that the request's history has in common with the session."""
        if self.base:
            return self.base.turn_id
        return self.fork_at or self.snapshot.session.state.last_turn


class Lookup:
    def __init__(self, owner: Owner, request: ChatRequest, chain: Chain, lineage: str) -> None:
        """`lineage` is that of the session whose id the request gives."""
        self._owner, self.request, self.chain, self._lineage = owner, request, chain, lineage
        self.named: SessionSnapshot | None = None

    def private(self, digest: str) -> str:
        """A digest under which a session's id is needed too, because it stands for only part of a history."""
        return digest_of(self._lineage + digest)

    def find(self, tx: Tx) -> list[Match]:
        """Best first. Matching only saves work: without a match, the history is imported."""
        request = self.request
        with suppress(NotFound):  # a session can be erased between two statements
            if request.by_id:
                self.named = snapshot(tx, request.named or "")
            elif request.name and (marks := history_index.find(tx, self._owner, [self.chain.root])):
                self.named = snapshot(tx, marks[0].session_id)
            return (self._exact(tx, self._lineage) or self._inexact(tx)) if request.past else self._lone(tx)
        return []

    def affinity(self, tx: Tx) -> str | None:
        """That of some chat that has had this history, whose cache an import of equal bytes can read."""
        marks = history_index.find(tx, self._owner, [self.chain.digest])
        found = sessions.find(tx, marks[0].session_id, None) if marks else None
        return found.affinity if found else None

    def chat(self, tx: Tx, match: Match | None) -> str | None:
        """The chat that the request is known to belong to."""
        if match and match.is_same_chat and not self.request.by_id:
            return chats.of_session(tx, match.snapshot.session.id)
        if self.named:
            return chats.of_session(tx, self.named.session.id)
        return self.chain.root if self.request.name else None

    def _branches(self, tx: Tx, session_id: str) -> list[SessionSnapshot]:
        """The other sessions of its chat that were answered last."""
        recent = chats.session_ids(tx, chats.of_session(tx, session_id), self._owner.tenant, _BRANCHES_TRIED)
        return [snapshot(tx, each) for each in recent if each != session_id]

    def _lone(self, tx: Tx) -> list[Match]:
        """A request with no reply in it is a new start, unless its client sends only what is new."""
        named, request = self.named, self.request
        if named is None or not (request.by_id or named.session.status == "open"):
            return []
        results = {result.id for result in request.messages[0].results}
        if results and not named.session.state.awaited:  # a side request may have taken the name along
            others = self._branches(tx, named.session.id)
            named = next((b for b in others if results == {c.id for c in b.session.state.awaited}), named)
        state = named.session.state
        mark = _mark(tx, TurnRef(named.session.id, state.last_turn or ""))
        answers = results and (request.by_id or state.awaited)
        if mark and mark.replayed and not answers and named.session.status == "open":
            return []
        return [Match(named, mark=mark, whole=not state.last_message_number)]

    def _exact(self, tx: Tx, lineage: str = "") -> list[Match]:
        """Where this very history ends."""
        digest = self.chain.digest
        digests = [digest, self.private(digest)] if self.request.named else [digest]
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
        request, (respelled, reply, without_ids) = self.request, self.chain.hints()
        if hint := self._hinted(tx, respelled):
            return _from(snapshot(tx, hint.session_id), hint.turn_id, _mark(tx, hint), whole=True)
        by_ids = self._hinted(tx, reply) if reply != without_ids else None
        newest = by_ids or self._hinted(tx, without_ids)
        again = self._hinted(tx, self.chain.digest)
        hint = again or newest
        if (chat := snapshot(tx, hint.session_id) if hint else self.named) is None:
            return self._begun_alike(tx)

        alike = Likeness()
        if request.named:
            chat, alike = self._likest(tx, chat)
        session, state = chat.session, chat.session.state
        if alike.found:
            return _from(
                chat, alike.turn_id, _mark(tx, TurnRef(session.id, alike.turn_id or "")), alike.whole
            )

        # Only a request that carries the newest reply may change the session itself.
        last = TurnRef(session.id, state.last_turn or "")
        in_place = newest == last or alike.same_last_reply or not state.last_message_number
        if not in_place and self._lineage and (elsewhere := self._exact(tx)):
            return elsewhere
        is_guess = not (request.named or by_ids)
        is_same_chat = not is_guess or again is not None or (in_place and chat.fence != 0)
        if request.named and history_index.has_secondary_digest(tx, session.id, TRIMMED):
            in_place = False  # if this is a side request, no later request could bring those messages back
        base = edits.base_of(tx, session, self._shared(tx, session.lineage))
        edited_by = again.turn_id if again else None
        return [
            match.replace(base=base, is_guess=is_guess, is_same_chat=is_same_chat, edited_by=edited_by)
            for match in _from(chat, state.last_turn, _mark(tx, last), whole=True)
            if in_place or match.fork_at
        ]

    def _likest(self, tx: Tx, first: SessionSnapshot) -> tuple[SessionSnapshot, Likeness]:
        """The session of the chat in which the history ends latest, or else the first."""
        history = History(self.request)
        alike = history.likeness(tx, first.session)
        if alike.found and alike.turn_id == first.session.state.last_turn:
            return first, alike

        def rank(place: tuple[SessionSnapshot, Likeness]) -> tuple[bool, str, bool]:
            branch, alike = place
            stands = alike.found and alike.turn_id == branch.session.state.last_turn
            return alike.found, alike.turn_id or "", stands

        others = [(each, history.likeness(tx, each.session)) for each in self._branches(tx, first.session.id)]
        return max([(first, alike), *others], key=rank)

    def _begun_alike(self, tx: Tx) -> list[Match]:
        for length, mark in self._shared(tx, "")[:1]:
            if length < self.request.past and self._names_one(tx, [mark.digest]):
                chat = snapshot(tx, mark.session_id)
                base = edits.base_of(tx, chat.session, [(length, mark)])
                named = bool(self.request.name)
                return [Match(chat, mark.turn_id, mark, base=base, is_guess=not named, is_same_chat=named)]
        return []

    def _hinted(self, tx: Tx, digest: str) -> TurnRef | None:
        hints = history_index.find_by_secondary_digest(tx, self._owner, self.private(digest))
        return next(iter(hints.values())) if len(hints) == 1 or (hints and self.request.named) else None

    def _names_one(self, tx: Tx, digests: list[str]) -> bool:
        """Whether all who have had this history are one chat. Under a name of the client's, they are."""
        return bool(self.request.name) or history_index.in_one_lineage(tx, self._owner, digests)

    def _shared(self, tx: Tx, lineage: str) -> list[tuple[int, HistoryIndexEntry]]:
        """The longest beginnings of the history that are known, each with its length."""
        ends = self.chain.ends
        known = sorted(
            history_index.known_digests(tx, list(ends), lineage), key=ends.__getitem__, reverse=True
        )
        return [
            (ends[digest].length, mark)
            for digest in known[:3]
            for mark in history_index.find(tx, self._owner, [digest], lineage)
            if self._holds(mark, digest)
        ]

    def _holds(self, mark: HistoryIndexEntry, digest: str) -> bool:
        """The first release's `extras` are a running digest of the system messages, if there are any."""
        end = self.chain.ends[digest]
        if not mark.is_from_first_release:
            return mark.extras == end.extras
        asides = [m.text for m in self.request.messages[: end.length] if m.role is Role.SYSTEM]
        return not asides or mark.extras == reduce(lambda told, text: digest_of(told + text), asides, "")


def _from(
    chat: SessionSnapshot, turn_id: str | None, mark: HistoryIndexEntry | None, whole: bool
) -> list[Match]:
    """The session itself if it still stands at that turn, and then a fork, in case it is busy."""
    session, match = chat.session, Match(chat, None, mark, whole)
    stands = session.status == "open" and session.state.last_turn == turn_id
    if mark and not mark.replayed and session.state.turns > 1 and not session.state.awaited:
        stands = False  # its client sends only what is new, so a request with a history may be a side request
    return [match] * stands + [match.replace(fork_at=turn_id)] * (turn_id is not None)


def _mark(tx: Tx, turn: TurnRef) -> HistoryIndexEntry | None:
    return next(iter(history_index.of_turn(tx, turn.session_id, turn.turn_id)), None)
