"""Rewrites a session's log to match its client's history, keeping every stored byte that it can."""

from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress

from app.errors import Conflict, NotFound
from app.providers import Traits, Wire
from app.services import prompt
from app.services.chat.digests import canonical_reply
from app.services.chat.history import inline_system_before, results_as_user_message
from app.services.chat.transcripts import canonical_line
from app.services.conversation import inline_system
from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import transcript_of, with_tags_escaped
from app.services.model_calls import parity
from app.services.sessions import branches
from app.services.tools import rounds
from app.services.turns.request import Rewrite
from app.store import log, transcript
from app.store.history_index import HistoryIndexEntry
from app.store.tx import Tx
from app.values.base import Value
from app.values.diff import shared_length
from app.values.messages import Entry, Message, Role, Text, ToolCall, ToolResult
from app.values.parity import Cause, Declared, Timing
from app.values.sessions import OpenCall, Session, State, TranscriptRow


class EditBase(Value):
    """The last point that a client's history and a session share. By default it is their start."""

    length: int = 0
    """How many of the history's messages lead to it."""
    turn_id: str | None = None
    state: State = State("")
    log: tuple[Entry, ...] = ()
    later: Sequence[TranscriptRow] = ()
    """The rows of the session's transcript after that point."""


def find_base(tx: Tx, session: Session, shared: Sequence[tuple[int, HistoryIndexEntry]]) -> EditBase:
    """Return the base at the first of these indexed turns that the session's history still holds."""
    base = EditBase()
    for length, entry in shared:
        with suppress(Conflict, NotFound):
            owner, state = branches.checkpoint(tx, session, entry.turn_id)
            if state.kind is session.state.kind:
                stored = log.read(tx, owner, state.generation, state.length)
                base = EditBase(length, entry.turn_id, state, stored)
                break
    after = base.state.last_message_number
    return base.replace(later=transcript.page(tx, session.id, after, session.state.last_message_number))


def with_call_ids(calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> tuple[ToolResult, ...]:
    """Give each result the id of the call in its position, since the client may have respelled the ids."""
    if len(calls) != len(results):
        return tuple(results)
    return tuple(result.replace(id=call.id) for call, result in zip(calls, results, strict=True))


def rewrite(
    conversation: Conversation, wire: Wire, traits: Traits, history: Sequence[Message], base: EditBase
) -> Rewrite:
    """Return the conversation with its log and transcript changed to `history`, which ends with a reply."""
    writer = _Writer(conversation.log, wire, traits, base)
    if system := inline_system_before(history, base.length):
        writer.insert_inline_system(system)
    for message in history[base.length :]:
        writer.add(message)

    entries, same = writer.entries, shared_length(writer.entries, conversation.log)
    if traits.binds_reasoning:
        entries[same:] = map(wire.without_reasoning, entries[same:])
    changed = _with_log(conversation, tuple(entries)).with_state(round=writer.round)
    if same < len(conversation.log):  # notes on a new prompt may have gone, and are then due again
        changed = changed.with_state(
            noted_epoch=base.state.noted_epoch, noted_version=base.state.noted_version, checked_epoch=0
        )

    lines = [line for message in writer.shown for line in transcript_of(message)]
    later = [row for row in base.later if row.number <= conversation.state.last_message_number]  # in a fork
    kept = shared_length([canonical_line(row.message) for row in later], list(map(canonical_line, lines)))
    last_kept = later[kept].number - 1 if kept < len(later) else None
    return Rewrite(changed, last_kept, tuple(lines[kept:]))


class _Writer:
    """Builds the new log from the base on, reusing the stored entries that say the same."""

    def __init__(self, stored: Sequence[Entry], wire: Wire, traits: Traits, base: EditBase) -> None:
        self.entries, self.round = list(base.log), base.state.round
        self.shown: list[Message] = []
        """The added messages, as the transcript is to show them."""
        self._stored, self._wire, self._traits = stored, wire, traits
        self._later_replies: defaultdict[bytes, deque[Entry]] | None = None
        """None until a message differs from the stored one. Then the stored replies from there on."""

    def insert_inline_system(self, system: Message) -> None:
        """Insert an inline system message before the last reply, which is where the model saw it."""
        wire, reply = self._wire, self.entries.pop()
        self.shown.append(system)
        if wire.lasts_one_turn(self.entries[-1]):
            self.entries.pop()
        if self.entries[-1].role is Role.SYSTEM:
            system = system.replace(blocks=wire.decode(self.entries.pop()).blocks + system.blocks)
        self.entries += self._encoded(system), reply

    def add(self, message: Message) -> None:
        if self.round:  # open calls get their results first, or stand-ins if the message has none
            state = State("", round=self.round)
            results = rounds.closing_results(state, with_call_ids(state.awaited, message.results))
            self._append(Message(Role.TOOL, results))
            unshown = (result for opened, result in zip(self.round, results, strict=True) if not opened.shown)
            self.shown[-1], self.round = Message(Role.TOOL, tuple(unshown)), ()
            if message.role is Role.TOOL:
                return
        self._append(results_as_user_message(message))
        if message.calls:
            calls = self._wire.decode(self.entries[-1]).calls
            self.round = tuple(OpenCall(call, for_client=True) for call in calls)
            self.shown[-1] = message.replace(blocks=message.parts + calls)

    def _append(self, message: Message) -> None:
        """Append a message. A stored entry is preferred, as it has the turn's context or signed reasoning."""
        entry, place = self._encoded(message), len(self.entries)
        self.shown.append(message)
        if self._later_replies is None:
            if place < len(self._stored) and self._says_the_same(self._stored[place], entry, message):
                self.entries.append(self._stored[place])
                return
            self._later_replies = self._replies_from(place)
        # Hosts want a call's reasoning back. Any other could repeat what was redacted, or be a stranger's.
        known = message.calls and self._later_replies[canonical_reply(message.text, message.calls)]
        self.entries.append(known.popleft() if known else entry)

    def _encoded(self, message: Message) -> Entry:
        as_system = self._traits.system_messages and (
            not self.entries or self.entries[-1].role is not Role.ASSISTANT
        )
        return self._wire.encode(inline_system.fitting(with_tags_escaped(message), system_messages=as_system))

    def _says_the_same(self, stored: Entry, entry: Entry, message: Message) -> bool:
        """Return whether a stored entry is `message`, which encodes as `entry`, but for what clients lack."""
        if stored.role is not entry.role:
            return False
        if stored.fragment == entry.fragment:
            return True
        ours = self._wire.decode(stored).portable()
        if message.role is Role.ASSISTANT:
            theirs = canonical_reply(message.text, message.calls, ids=False)
            return canonical_reply(ours.text, ours.calls, ids=False) == theirs
        first = ours.blocks[0]
        if not (isinstance(first, Text) and first.text.startswith(prompt.CONTEXT_TAG)):
            return False
        return self._wire.encode(ours.replace(blocks=ours.blocks[1:])).fragment == entry.fragment

    def _replies_from(self, place: int) -> defaultdict[bytes, deque[Entry]]:
        replies = defaultdict[bytes, deque[Entry]](deque)
        for entry in self._stored[place:]:
            if entry.role is Role.ASSISTANT:
                reply = self._wire.decode(entry).portable()
                replies[canonical_reply(reply.text, reply.calls)].append(entry)
        return replies


def _with_log(conversation: Conversation, entries: tuple[Entry, ...]) -> Conversation:
    """Replace the log, and declare a `history_edit` if that changes bytes that the last request sent."""
    state, same = conversation.state, shared_length(entries, conversation.log)
    if same == len(conversation.log):
        return conversation.extended(entries[same:])
    changed, baseline = conversation.rewritten(entries), state.baseline
    if baseline is None:
        return changed
    if baseline.generation != state.generation:  # another break is on its way
        return changed.declaring(Declared(Cause.HISTORY_EDIT, Timing.IMPLIED))
    if same < min(baseline.length, len(entries)):
        return changed.declaring(Declared(Cause.HISTORY_EDIT)).with_state(cached_length=same)
    if same < baseline.length:  # messages were only taken back, so the baseline shrinks with the log
        now = parity.compare(changed.wire.assemble(changed.pinned, entries, 0), None).fingerprint
        baseline = baseline.cut_back(baseline.fingerprint.replace(messages=now.messages, size=now.size), same)
    return changed.with_state(baseline=baseline.replace(generation=changed.state.generation))
