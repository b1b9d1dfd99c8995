"""Makes a session's log say what its client's history says, and keeps every stored byte that it can."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from app.errors import Conflict, NotFound
from app.providers import Traits, Wire
from app.services import prompt
from app.services.chat.digests import gist_of
from app.services.chat.following import gist_of_line
from app.services.chat.history import as_opening, aside_before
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
from app.values.messages import Entry, Message, Role, Text, ToolCall, ToolResult
from app.values.parity import Cause, Declared, Timing
from app.values.sessions import OpenCall, Session, State, TranscriptRow


class Base(Value):
    """A point that a history and a session share. By default it is their start."""

    length: int = 0
    """How many of the history's messages lead to it."""
    turn_id: str | None = None
    state: State = State("")
    log: tuple[Entry, ...] = ()
    later: Sequence[TranscriptRow] = ()
    """What the session's transcript shows after it."""


def base_of(tx: Tx, session: Session, shared: Sequence[tuple[int, HistoryIndexEntry]]) -> Base:
    """The first of these turns that is part of the session's present history."""
    base = Base()
    for length, mark in shared:
        with suppress(Conflict, NotFound):
            owner, state = branches.checkpoint(tx, session, mark.turn_id)
            if state.kind is session.state.kind:
                base = Base(length, mark.turn_id, state, log.read(tx, owner, state.generation, state.length))
                break
    after = base.state.last_message_number
    return base.replace(later=transcript.page(tx, session.id, after, session.state.last_message_number))


def with_ids_of(calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> tuple[ToolResult, ...]:
    """Results are in the order of their calls, whose ids the client may have respelled."""
    if len(calls) != len(results):
        return tuple(results)
    return tuple(result.replace(id=call.id) for call, result in zip(calls, results, strict=True))


def rewrite(
    conversation: Conversation, wire: Wire, traits: Traits, history: Sequence[Message], base: Base
) -> Rewrite:
    """The conversation with `history`, which ends with a reply, as its past."""
    writer = _Writer(conversation.log, wire, traits, base)
    if aside := aside_before(history, base.length):
        writer.insert_aside(aside)
    for message in history[base.length :]:
        writer.add(message)

    entries, same = writer.entries, _shared_length(writer.entries, conversation.log)
    if traits.binds_reasoning:
        entries[same:] = map(wire.without_reasoning, entries[same:])
    changed = _with_log(conversation, tuple(entries)).with_state(round=writer.round)
    if same < len(conversation.log):  # notes on a new prompt may have gone, and are then due again
        changed = changed.with_state(
            noted_epoch=base.state.noted_epoch, noted_version=base.state.noted_version
        )

    lines = [line for message in writer.said for line in transcript_of(message)]
    later = [row for row in base.later if row.number <= conversation.state.last_message_number]  # in a fork
    kept = _shared_length([gist_of_line(row.message) for row in later], list(map(gist_of_line, lines)))
    last_kept = later[kept].number - 1 if kept < len(later) else None
    return Rewrite(changed, last_kept, tuple(lines[kept:]))


class _Writer:
    def __init__(self, stored: Sequence[Entry], wire: Wire, traits: Traits, base: Base) -> None:
        self.entries, self.round, self.said = list(base.log), base.state.round, list[Message]()
        self._stored, self._wire, self._traits = stored, wire, traits
        self._in_step = True
        """No message has differed from the stored one in its place."""
        self._replies: defaultdict[bytes, deque[Entry]] = defaultdict(deque)

    def insert_aside(self, aside: Message) -> None:
        """Before the last reply, where the model saw it."""
        wire, reply = self._wire, self.entries.pop()
        self.said.append(aside)
        if wire.lasts_one_turn(self.entries[-1]):
            self.entries.pop()
        if self.entries[-1].role is Role.SYSTEM:
            aside = aside.replace(blocks=wire.decode(self.entries.pop()).blocks + aside.blocks)
        self.entries += self._encoded(aside), reply

    def add(self, message: Message) -> None:
        if self.round:
            state = State("", round=self.round)
            results = rounds.closing_results(state, with_ids_of(state.awaited, message.results))
            self._append(Message(Role.TOOL, results))
            unshown = (result for opened, result in zip(self.round, results, strict=True) if not opened.shown)
            self.said[-1], self.round = Message(Role.TOOL, tuple(unshown)), ()
            if message.role is Role.TOOL:
                return
        self._append(as_opening(message))
        if message.calls:
            calls = self._wire.decode(self.entries[-1]).calls
            self.round = tuple(OpenCall(call, for_client=True) for call in calls)
            self.said[-1] = message.replace(blocks=message.parts + calls)

    def _append(self, message: Message) -> None:
        """A stored entry has what the client's copy lacks: a turn's context, or signed reasoning."""
        entry, place = self._encoded(message), len(self.entries)
        self.said.append(message)
        if self._in_step and place < len(self._stored) and self._says(self._stored[place], entry, message):
            self.entries.append(self._stored[place])
            return
        if self._in_step:
            self._in_step = False
            for gist, reply in self._replies_from(place):
                self._replies[gist].append(reply)
        # Hosts want a call's reasoning back. Any other could repeat what was redacted, or be a stranger's.
        known = message.calls and self._replies[gist_of(message.text, message.calls)]
        self.entries.append(known.popleft() if known else entry)

    def _encoded(self, message: Message) -> Entry:
        as_system = self._traits.system_messages and (
            not self.entries or self.entries[-1].role is not Role.ASSISTANT
        )
        return self._wire.encode(inline_system.fitting(with_tags_escaped(message), system_messages=as_system))

    def _says(self, stored: Entry, entry: Entry, message: Message) -> bool:
        if stored.role is not entry.role or stored.fragment == entry.fragment:
            return stored.role is entry.role
        ours = self._wire.decode(stored).portable()
        if message.role is Role.ASSISTANT:
            return gist_of(ours.text, ours.calls, ids=False) == gist_of(
                message.text, message.calls, ids=False
            )
        first = ours.blocks[0]
        has_context = isinstance(first, Text) and first.text.startswith(prompt.CONTEXT_TAG)
        return (
            has_context and self._wire.encode(ours.replace(blocks=ours.blocks[1:])).fragment == entry.fragment
        )

    def _replies_from(self, place: int) -> Iterator[tuple[bytes, Entry]]:
        for entry in self._stored[place:]:
            if entry.role is Role.ASSISTANT:
                reply = self._wire.decode(entry).portable()
                yield gist_of(reply.text, reply.calls), entry


def _with_log(conversation: Conversation, entries: tuple[Entry, ...]) -> Conversation:
    """An edit is declared only if it reaches into the last request, and does more than take messages back."""
    state, same = conversation.state, _shared_length(entries, conversation.log)
    if same == len(conversation.log):
        return conversation.extended(entries[same:])
    changed, baseline = conversation.rewritten(entries), state.baseline
    if baseline is None:
        return changed
    if baseline.generation != state.generation:  # another break is on its way
        return changed.declaring(Declared(Cause.HISTORY_EDIT, Timing.IMPLIED))
    if same < min(baseline.length, len(entries)):
        return changed.declaring(Declared(Cause.HISTORY_EDIT)).with_state(cached_length=same)
    if same < baseline.length:
        now = parity.compare(changed.wire.assemble(changed.pinned, entries, 0), None).fingerprint
        shorter = baseline.fingerprint.replace(messages=now.messages, size=now.size)
        baseline = baseline.replace(fingerprint=shorter, length=same, input_tokens=None, held_tokens=0)
    return changed.with_state(baseline=baseline.replace(generation=changed.state.generation))


def _shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a is not b and a != b)
    return next(differing, min(len(one), len(other)))
