"""Ways to change a conversation that a provider refuses. Pure functions; each change declares its break.

`refusal_search.py` finds out which of them is needed.
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from app.providers import is_inline
from app.services.conversation import history, updates
from app.services.conversation.conversations import Conversation
from app.values.base import Value, dumps_text
from app.values.messages import (
    CLIENT,
    Attachment,
    Block,
    Image,
    Message,
    Part,
    Role,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from app.values.parity import Cause, Declared, Timing
from app.values.prefix import REVISION, Pin

_REFUSED_TEXT = "[Left out, because the provider refused it.]"
_REFUSED_RESULT = "[This call ran. Its result is left out, because the provider refused it.]"
_REFUSED_ERROR = "[This call ended in an error, which is left out, because the provider refused it.]"


class Draft(Value):
    """All that a request holds before its own input, which is never repaired."""

    conversation: Conversation
    unanswered: tuple[Message, ...] = ()
    """Messages that would join the log before the input, such as those of a client's failed requests."""
    before_user: bool = True
    """Whether the input is a user's message."""


class Kind(IntEnum):
    """The kinds of piece, in the order in which they are suspected."""

    ATTACHMENT = 0
    ROLES = 1
    """Two messages in a row have one role, which some chat templates refuse."""
    SCHEMA = 2
    RESULT = 3
    QUESTION = 4
    REPLY = 5


class Piece(NamedTuple):
    """A part of a draft that a repair can leave out. Pieces of one kind sort oldest first."""

    kind: Kind
    message: int = -1
    place: int = 0
    """The index of the block in its message, or of the tool in the pin."""
    part: int = 0
    sort: str = ""
    """Attachments of one sort tend to be refused together, such as all links or all documents."""


class Pieces:
    """A draft taken apart, so that it can be put together with placeholders for some of its pieces."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        conversation = draft.conversation
        waiting = tuple(opened.result for opened in conversation.state.round if opened.result)
        self._messages = [
            *(conversation.wire.decode(entry).portable() for entry in conversation.log),
            Message(Role.TOOL, waiting),
            *draft.unanswered,
        ]
        self.all = frozenset(self._find())

    def of(self, *kinds: Kind) -> list[Piece]:
        return sorted(piece for piece in self.all if piece.kind in kinds)

    def without(self, gone: Set[Piece]) -> Draft:
        conversation, places = self._draft.conversation, defaultdict[int, list[Piece]](list)
        for piece in gone:
            places[piece.message].append(piece)
        messages = [
            _withheld(message, places[at]) if at in places else message
            for at, message in enumerate(self._messages)
        ]
        end, wire = len(conversation.log), conversation.wire
        gaps = self._gaps() if Piece(Kind.ROLES) in gone else {}
        log, unanswered = [], []
        for at, entry in enumerate(conversation.log):
            log.append(wire.encode(messages[at]) if at in places else entry)
            log += [wire.encode(gaps[at])] if at in gaps else []
        for at in range(end + 1, len(messages)):
            unanswered += [messages[at], gaps[at]] if at in gaps else [messages[at]]

        if tuple(log) != conversation.log:
            conversation = _edited(conversation.rewritten(log))
        if end in places:
            results = iter(messages[end].results)
            calls = (c.replace(result=next(results)) if c.result else c for c in conversation.state.round)
            conversation = _edited(conversation.with_state(round=tuple(calls)))
        if in_words := {piece.place for piece in gone if piece.kind is Kind.SCHEMA}:
            conversation = _repinned(conversation, in_words)
        return self._draft.replace(conversation=conversation, unanswered=tuple(unanswered))

    def _find(self) -> Iterator[Piece]:
        conversation = self._draft.conversation
        for place, tool in enumerate(conversation.tools):
            if tool.source != CLIENT:  # a client can mend its own
                yield Piece(Kind.SCHEMA, place=place)
        if self._gaps():
            yield Piece(Kind.ROLES)
        for at, message in enumerate(self._messages):
            for place, block in enumerate(message.blocks if message.role is not Role.SYSTEM else ()):
                for number, part in enumerate(block.parts if isinstance(block, ToolResult) else (block,)):
                    if isinstance(part, Attachment):
                        sort = f"{type(part).__name__} {is_inline(part)}"
                        yield Piece(Kind.ATTACHMENT, at, place, number, sort)
                    elif isinstance(part, Text | ToolCall):
                        yield Piece(_TEXT_KINDS[message.role], at, place, number)

    def _gaps(self) -> dict[int, Message]:
        """Return the empty messages that would make the roles alternate, by the index that each follows."""
        draft, end = self._draft, len(self._draft.conversation.log)
        roles = [
            (at, message.role)
            for at, message in enumerate(self._messages)
            if message.role is not Role.SYSTEM and (at != end or draft.conversation.state.round)
        ]
        roles += [(-1, Role.USER)] * draft.before_user
        return {
            at: Message(Role.USER if role is Role.ASSISTANT else Role.ASSISTANT)
            for (at, role), (_, following) in pairwise(roles)
            if role is following and role is not Role.TOOL
        }


_TEXT_KINDS = {Role.TOOL: Kind.RESULT, Role.USER: Kind.QUESTION, Role.ASSISTANT: Kind.REPLY}


def respellings(conversation: Conversation) -> list[Conversation]:
    """Return the repairs that keep every message's text and attachments, the smallest first."""
    baseline = conversation.state.baseline
    taken_before = baseline.length if baseline and baseline.generation == conversation.state.generation else 0
    thoughtless = history.without_reasoning(conversation)
    changes = (
        _edited(thoughtless),
        _plain_replies(conversation, taken_before),
        _repinned(conversation, set()),
        _plain_replies(conversation, 0),
    )
    distinct = [conversation]
    for changed in changes:
        if all((changed.log, changed.prefix) != (other.log, other.prefix) for other in distinct):
            distinct.append(changed)
    return distinct[1:]


def without_history(conversation: Conversation) -> Conversation:
    """Return the shortest log that the next messages can follow. It is only ever sent as a probe."""
    if not conversation.state.round:
        return conversation.replace(log=())
    opening = conversation.wire.encode(Message.of(Role.USER, "Go on."))
    return conversation.replace(log=(opening, conversation.log[-1]))


def placeholder(attachment: Part) -> Text:
    kind = "An image" if isinstance(attachment, Image) else "A document"
    return Text(f"[{kind} that is no longer available, because the provider refused it.]")


def _withheld(message: Message, pieces: list[Piece]) -> Message:
    gone = {(piece.place, piece.part) for piece in pieces}

    def stand_in(part: Part, words: str) -> Text:
        return Text(words) if isinstance(part, Text) else placeholder(part)

    def kept(place: int, block: Block) -> Block:
        if isinstance(block, ToolResult):
            words = _REFUSED_ERROR if block.is_error else _REFUSED_RESULT
            parts = tuple(stand_in(p, words) if (place, n) in gone else p for n, p in enumerate(block.parts))
            return block if parts == block.parts else block.replace(content=parts)
        if (place, 0) not in gone:
            return block
        if isinstance(block, ToolCall):
            return block.replace(arguments="{}")
        return stand_in(block, _REFUSED_TEXT) if isinstance(block, Part) else block

    return message.replace(blocks=tuple(kept(place, block) for place, block in enumerate(message.blocks)))


def _plain_replies(conversation: Conversation, start: int) -> Conversation:
    """Reduce each reply from `start` on to its text and its tool calls."""
    wire, log = conversation.wire, conversation.log
    plain = (
        wire.encode(wire.decode(entry).portable()) if entry.role is Role.ASSISTANT else entry
        for entry in log[start:]
    )
    entries = (
        new if new.fragment != old.fragment else old for new, old in zip(plain, log[start:], strict=True)
    )
    return _edited(conversation.rewritten((*log[:start], *entries)))


def _repinned(conversation: Conversation, in_words: Set[int]) -> Conversation:
    """Render all the tools by the current rules, with the schemas at `in_words` moved into descriptions.

    Listing them is also the repair for a model that refuses appended updates.
    """
    prefix = conversation.pinned
    tools = [_in_words(tool) if n in in_words else tool for n, tool in enumerate(prefix.pin.tools)]
    rendered = conversation.wire.pin(tools, prefix.settings.replace(revision=REVISION)).rendered
    if rendered == prefix.pin.rendered:
        return conversation
    if prefix.pin.listed is not None:
        conversation = updates.left_out(conversation, Timing.FORCED)
    repinned = prefix.replace(pin=Pin(prefix.pin.tools, rendered))
    return conversation.replace(prefix=repinned).declaring(Declared(Cause.TOOLSET_CHANGE))


def _in_words(tool: Tool) -> Tool:
    description = f"{tool.description}\nIts arguments follow this JSON Schema: {dumps_text(tool.parameters)}"
    open_object = {"type": "object", "properties": {}, "additionalProperties": True}
    return tool.replace(description=description.strip(), parameters=open_object, strict=False)


def _edited(conversation: Conversation) -> Conversation:
    return conversation.declaring(Declared(Cause.HISTORY_EDIT))
