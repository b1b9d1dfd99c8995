"""Finds the sessions that a chat request could continue, fork or edit. It only reads.

docs/concepts/history-matching.md gives the rules, with examples.
"""

from contextlib import suppress
from functools import reduce

from app.errors import NotFound
from app.services.chat import edits
from app.services.chat.digests import Chain, digest_of
from app.services.chat.edits import EditBase
from app.services.chat.request import ChatRequest
from app.services.chat.transcripts import Comparison, TranscriptSearch
from app.store import chats, history_index, sessions
from app.store.history_index import HistoryIndexEntry, Owner, TurnRef
from app.store.session_queue import SessionSnapshot, snapshot
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Role

TRIMMED = "trimmed"
"""Stored among a session's secondary digests while it holds messages that its client has stopped sending."""
_BRANCHES_TRIED = 8


class Match(Value):
    """A session that could answer the request, and how the request relates to it."""

    snapshot: SessionSnapshot
    fork_at: str | None = None
    """The turn at which to fork the session, or None to use the session itself."""
    index_entry: HistoryIndexEntry | None = None
    """The entry of the turn that the request follows."""
    is_whole: bool = True
    """False if the session holds messages that the request leaves out."""
    edit_base: EditBase | None = None
    """Set if the request's history differs from the session's: the last point that they share."""
    is_guess: bool = False
    """Whether so little ties the request to the session that it could be another chat's."""
    is_same_chat: bool = True
    """Whether a fork for the request is a branch of the session's chat, and so is erased with it."""
    repeats: str | None = None
    """A turn that answered the same request. The new one goes on from its last effect."""
    edited_by: str | None = None
    """A turn that has made the same edit. What the session had learned before it belongs to this history."""

    @property
    def last_shared(self) -> str | None:
        """The last turn that the request's history has in common with the session."""
        if self.edit_base:
            return self.edit_base.turn_id
        return self.fork_at or self.snapshot.session.state.last_turn


class _Evidence(Value):
    """The turns that a request's secondary digests lead to."""

    same_edit: TurnRef | None
    """A turn that has edited its session to this very history."""
    same_reply: TurnRef | None
    """A turn that gave the request's last reply."""
    same_call_ids: bool
    """Whether that reply's tool calls have the same ids too, which another chat's would not."""


class Lookup:
    """The search for one request's session. `lineage` is that of the session whose id it gives, if any."""

    def __init__(self, owner: Owner, request: ChatRequest, chain: Chain, lineage: str) -> None:
        self._owner, self.request, self.chain, self._lineage = owner, request, chain, lineage
        self.named_session: SessionSnapshot | None = None
        """The session that `X-Session-Id` leads to, once a search has run."""

    def scoped(self, digest: str) -> str:
        """Tie a digest of part of a history to the request's lineage, so that no other lineage matches it."""
        return digest_of(self._lineage + digest)

    def find_ordinary(self, tx: Tx) -> list[Match]:
        """Do `find` in one statement if the index has the history just once, and else return nothing."""
        request, root = self.request, [self.chain.root] if self.request.chat_name else []
        found = history_index.with_sessions(tx, self._owner, [*self._exact_digests(), *root], limit=3)
        named = [session for entry, session in found if entry.digest in root]
        exact = [(entry, session) for entry, session in found if entry.digest not in root]
        if len(exact) != 1 or len(named) > 1:
            return []
        [(entry, session)] = exact
        if request.by_id and session.session.id != request.named:
            return []
        self.named_session = session if request.by_id else next(iter(named), None)
        return self._exactly_at(entry, session) if self._has_same_extras(entry, self.chain.digest) else []

    def find(self, tx: Tx) -> list[Match]:
        """Return the matches, best first. If there is none, the caller imports the history."""
        request = self.request
        self.named_session = None
        with suppress(NotFound):  # a session can be erased between two statements
            if request.by_id:
                self.named_session = snapshot(tx, request.named or "")
            elif request.chat_name and (entries := history_index.find(tx, self._owner, [self.chain.root])):
                self.named_session = snapshot(tx, entries[0].session_id)
            if not request.has_history:
                return self._without_history(tx)
            return self._exact(tx, self._lineage) or self._inexact(tx)
        return []

    def affinity(self, tx: Tx) -> str | None:
        """Return the affinity of a session that has had this history, so that an import reads its cache."""
        entries = history_index.find(tx, self._owner, [self.chain.digest])
        found = sessions.find(tx, entries[0].session_id, None) if entries else None
        return found.affinity if found else None

    def chat(self, tx: Tx, match: Match | None) -> str | None:
        """Return the chat that the request is known to belong to, if any."""
        if match and match.is_same_chat and not self.request.by_id:
            return chats.of_session(tx, match.snapshot.session.id)
        if self.named_session:
            return chats.of_session(tx, self.named_session.session.id)
        return self.chain.root if self.request.chat_name else None

    def _without_history(self, tx: Tx) -> list[Match]:
        """Match a request with no reply in it: a new start, unless its client sends only what is new."""
        named, request = self.named_session, self.request
        if named is None or not (request.by_id or named.session.status == "open"):
            return []
        results = {result.id for result in request.messages[0].results}
        if results and not named.session.state.awaited:  # a side request may have taken the name along
            others = self._other_branches(tx, named)
            named = next((b for b in others if results == {c.id for c in b.session.state.awaited}), named)
        state = named.session.state
        entry = _entry_at(tx, named, state.last_turn)
        answers_calls = results and (request.by_id or state.awaited)
        if entry and entry.replayed and not answers_calls and named.session.status == "open":
            return []
        return [Match(named, index_entry=entry, is_whole=not state.last_message_number)]

    def _exact(self, tx: Tx, lineage: str = "") -> list[Match]:
        """Match the turns at which this very history ends. Idle sessions that need no fork come first."""
        digests = self._exact_digests()
        if not self.chain.digest or not (lineage or self._in_one_chat(tx, digests)):
            return []
        named_id = self.named_session.session.id if self.named_session else ""
        matches = []
        for entry in history_index.find(tx, self._owner, digests, lineage, first=named_id):
            if self._has_same_extras(entry, self.chain.digest):
                matches += self._exactly_at(entry, snapshot(tx, entry.session_id))
        return sorted(matches, key=lambda match: (match.fork_at is not None, is_busy(match.snapshot)))[:4]

    def _exact_digests(self) -> list[str]:
        """Return the history's digest, and for a named chat the one under which a trimmed history is kept."""
        digest = self.chain.digest
        return [digest, self.scoped(digest)] if self.request.named else [digest]

    def _exactly_at(self, entry: HistoryIndexEntry, found: SessionSnapshot) -> list[Match]:
        return _matches_at(found, entry.turn_id, entry, is_whole=entry.digest == self.chain.digest)

    def _inexact(self, tx: Tx) -> list[Match]:
        """Match a history that the index does not hold, trying the strongest evidence first."""
        digests = self.chain.secondary_digests()
        if turn := self._latest_turn(tx, digests.history_without_last_ids):  # only calls' ids were respelled
            found = snapshot(tx, turn.session_id)
            return _matches_at(found, turn.turn_id, _entry_at(tx, found, turn.turn_id))

        has_calls = digests.reply != digests.reply_without_ids
        with_ids = self._latest_turn(tx, digests.reply) if has_calls else None
        evidence = _Evidence(
            same_reply=with_ids or self._latest_turn(tx, digests.reply_without_ids),
            same_edit=self._latest_turn(tx, self.chain.digest),
            same_call_ids=with_ids is not None,
        )
        turn = evidence.same_edit or evidence.same_reply
        candidate = snapshot(tx, turn.session_id) if turn else self.named_session
        if candidate is None:
            return self._by_shared_beginning(tx)
        if not self.request.named:
            return self._as_edit(tx, candidate, evidence, same_last_reply=False)

        branch, compared = self._search_transcripts(tx, candidate)
        if not compared.found:
            return self._as_edit(tx, branch, evidence, same_last_reply=compared.same_last_reply)
        entry = _entry_at(tx, branch, compared.turn_id)
        return _matches_at(branch, compared.turn_id, entry, is_whole=compared.is_whole)

    def _as_edit(
        self, tx: Tx, candidate: SessionSnapshot, evidence: _Evidence, *, same_last_reply: bool
    ) -> list[Match]:
        """Match a session whose history the request changes: in place where that is safe, and as a fork."""
        session, state, named = candidate.session, candidate.session.state, self.request.named
        last_turn = TurnRef(session.id, state.last_turn or "")
        has_newest_reply = same_last_reply or evidence.same_reply == last_turn
        may_edit_in_place = has_newest_reply or not state.last_message_number
        if not may_edit_in_place and self._lineage and (in_other_lineage := self._exact(tx)):
            return in_other_lineage

        is_guess = not (named or evidence.same_call_ids)
        edited_by = evidence.same_edit.turn_id if evidence.same_edit else None
        is_same_chat = not is_guess or edited_by is not None or (may_edit_in_place and is_busy(candidate))
        base = edits.find_base(tx, session, self._known_beginnings(tx, session.lineage))
        matches = _matches_at(candidate, state.last_turn, _entry_at(tx, candidate, state.last_turn))
        # If this is a side request, no later request could bring back the messages that the client trimmed.
        if not may_edit_in_place or (named and history_index.has_secondary_digest(tx, session.id, TRIMMED)):
            matches = [match for match in matches if match.fork_at]
        return [
            match.replace(edit_base=base, is_guess=is_guess, is_same_chat=is_same_chat, edited_by=edited_by)
            for match in matches
        ]

    def _search_transcripts(self, tx: Tx, first: SessionSnapshot) -> tuple[SessionSnapshot, Comparison]:
        """Return the chat's session in whose transcript the history ends latest, or else `first`."""
        search = TranscriptSearch(self.request)

        def rank(candidate: tuple[SessionSnapshot, Comparison]) -> tuple[bool, str, bool]:
            branch, compared = candidate
            return compared.found, compared.turn_id or "", compared.ends(branch.session)

        compared = search.compare(tx, first.session)
        if compared.ends(first.session):
            return first, compared
        others = [(branch, search.compare(tx, branch.session)) for branch in self._other_branches(tx, first)]
        return max([(first, compared), *others], key=rank)

    def _by_shared_beginning(self, tx: Tx) -> list[Match]:
        """Match the one chat that began as this history does, as a fork to edit."""
        if not (beginnings := self._known_beginnings(tx, "")):
            return []
        length, entry = beginnings[0]
        if length >= self.request.history_length or not self._in_one_chat(tx, [entry.digest]):
            return []
        found, named = snapshot(tx, entry.session_id), bool(self.request.chat_name)
        base = edits.find_base(tx, found.session, beginnings[:1])
        return [Match(found, entry.turn_id, entry, edit_base=base, is_guess=not named, is_same_chat=named)]

    def _other_branches(self, tx: Tx, branch: SessionSnapshot) -> list[SessionSnapshot]:
        """Return the other sessions of the branch's chat that were answered last."""
        chat = chats.of_session(tx, branch.session.id)
        recent = chats.session_ids(tx, chat, self._owner.tenant, _BRANCHES_TRIED)
        return [snapshot(tx, each) for each in recent if each != branch.session.id]

    def _latest_turn(self, tx: Tx, digest: str) -> TurnRef | None:
        """Return the newest turn with this secondary digest, unless it could be another chat's."""
        by_lineage = history_index.find_by_secondary_digest(tx, self._owner, self.scoped(digest))
        if len(by_lineage) > 1 and not self.request.named:
            return None
        return next(iter(by_lineage.values()), None)

    def _in_one_chat(self, tx: Tx, digests: list[str]) -> bool:
        """Return whether only one chat has had this history. That is always so under a chat's name."""
        return bool(self.request.chat_name) or history_index.in_one_lineage(tx, self._owner, digests)

    def _known_beginnings(self, tx: Tx, lineage: str) -> list[tuple[int, HistoryIndexEntry]]:
        """Return the history's longest indexed beginnings, each as its length and its entry."""
        ends = self.chain.ends
        known = history_index.known_digests(tx, list(ends), lineage)
        return [
            (ends[digest].length, entry)
            for digest in sorted(known, key=ends.__getitem__, reverse=True)[:3]
            for entry in history_index.find(tx, self._owner, [digest], lineage)
            if self._has_same_extras(entry, digest)
        ]

    def _has_same_extras(self, entry: HistoryIndexEntry, digest: str) -> bool:
        """Return whether the entry also agrees with the history on what `digest` leaves out."""
        end = self.chain.ends[digest]
        if not entry.is_from_first_release:
            return entry.extras == end.extras
        # The first release stored a running digest of the inline system messages.
        texts = [m.text for m in self.request.messages[: end.length] if m.role is Role.SYSTEM]
        return not texts or entry.extras == reduce(lambda so_far, text: digest_of(so_far + text), texts, "")


def _matches_at(
    found: SessionSnapshot, turn_id: str | None, entry: HistoryIndexEntry | None, *, is_whole: bool = True
) -> list[Match]:
    """Return the session itself if that turn is still its last, and then a fork, in case it is busy."""
    state, itself = found.session.state, Match(found, None, entry, is_whole)
    is_at_turn = found.session.status == "open" and state.last_turn == turn_id
    # From a client that sends only what is new, a request with a history may be a side request.
    may_be_side_request = entry and not entry.replayed and state.turns > 1 and not state.awaited
    matches = [itself] if is_at_turn and not may_be_side_request else []
    if turn_id is not None:
        matches.append(itself.replace(fork_at=turn_id))
    return matches


def _entry_at(tx: Tx, found: SessionSnapshot, turn_id: str | None) -> HistoryIndexEntry | None:
    return next(iter(history_index.of_turn(tx, found.session.id, turn_id or "")), None)


def is_busy(found: SessionSnapshot) -> bool:
    return found.fence != 0
