"""Computes the digests by which a client's copy of a history is looked up.

The digests are stored. Changing how they are made costs every running chat one import.
"""

import copy
import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from app.services.chat.history import history_length, inline_system_before
from app.values.base import dumps
from app.values.messages import Image, Message, Role, Text, ToolCall, ToolResult

Scope = tuple[str | None, ...]
"""The tenant, user, profile and chat name, which every digest covers."""

_LENGTH = 32
# Clients drop a reply's reasoning, or fold it into its text in one of these ways.
_REASONING = re.compile(
    r'\s*(?:<(think|thinking)>.*?</\1>|<details type="reasoning".*?</details>)', re.DOTALL
)


def _number(text: str) -> float:
    """Parse a JSON number so that 1.0 equals 1, which is how JavaScript writes it."""
    number = float(text)
    return int(number) if number.is_integer() else number


_read_arguments = msgspec.json.Decoder(float_hook=_number).decode
_sorted = msgspec.json.Encoder(order="sorted").encode


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def canonical_text(text: str) -> str:
    """Return a reply's text without leading reasoning, outer white space or Windows line ends."""
    if reasoning := _REASONING.match(text):
        text = text[reasoning.end() :]
    return (text.replace("\r\n", "\n") if "\r" in text else text).strip()


def canonical_reply(text: str, calls: Sequence[ToolCall], *, ids: bool = True) -> bytes:
    """Return a reply in a form that is the same for every client's copy of it."""
    if not calls:
        return dumps((Role.ASSISTANT, canonical_text(text)))
    listed = [(call.id if ids else "", call.name, _arguments(call.arguments)) for call in calls]
    return dumps((Role.ASSISTANT, canonical_text(text), listed))


class HistoryEnd(NamedTuple):
    """A beginning of a history that ends with a reply."""

    length: int
    extras: str
    """A digest of what the main digest leaves out: names, images' detail, results' attachments and inline
    system messages. The last reply's own system message is not in it, since a client may not resend that."""


class SecondaryDigests(NamedTuple):
    """Digests of less than a whole history. "Ids" are those of the last reply's tool calls."""

    history_without_last_ids: str
    reply: str
    """Covers only the last reply that is not empty."""
    reply_without_ids: str


class Chain:
    """A running hash of a conversation, which gives a digest of the history at each reply."""

    def __init__(self, scope: Scope) -> None:
        self._hash = self._before_reply = hashlib.sha256(dumps(scope))
        self.scope, self.root = scope, _digest_with(self._hash, b"")
        """`root` is the digest of the scope alone, under which a chat's name is indexed."""
        self.messages: tuple[Message, ...] = ()
        self.ends: dict[str, HistoryEnd] = {}
        """The history at each reply, by its digest, shortest first."""
        self.empty_replies: dict[str, int] = {}
        """The lengths of those that end on an empty reply. Clients drop these, so later digests skip them."""
        self.dropped_reply: dict[str, int] = {}
        """Likewise for an empty reply that may have been dropped just before the newest question."""
        self.digest = self._extras = ""
        """`digest` is that of the history up to its last reply."""
        self._nonempty_reply = Message(Role.ASSISTANT)

    @property
    def extras(self) -> str:
        return self.ends[self.digest].extras

    @property
    def has_nonempty_reply(self) -> bool:
        return len(self.ends) > len(self.empty_replies)

    def extended(self, messages: tuple[Message, ...]) -> "Chain":
        chain = copy.copy(self)
        chain._hash, chain.ends = self._hash.copy(), dict(self.ends)
        chain.empty_replies = dict(self.empty_replies)
        chain.messages += messages
        for count, message in enumerate(messages, len(self.messages) + 1):
            if message.role is Role.ASSISTANT:
                chain._add_reply(message, count)
            elif message.role is not Role.SYSTEM:
                if count > 1 and chain.messages[count - 2].role is not Role.ASSISTANT:
                    chain.dropped_reply = {_digest_with(chain._hash, canonical_reply("", ())): count - 1}
                chain._add_input(message)
        return chain

    def secondary_digests(self) -> SecondaryDigests:
        last, reply = self.messages[self.ends[self.digest].length - 1], self._nonempty_reply
        last_without_ids = canonical_reply(last.text, last.calls, ids=False)
        return SecondaryDigests(
            _digest_with(self._before_reply, dumps(self.extras) + last_without_ids),
            digest_of(self.root + canonical_reply(reply.text, reply.calls).decode()),
            digest_of(self.root + canonical_reply(reply.text, reply.calls, ids=False).decode()),
        )

    def _add_reply(self, reply: Message, count: int) -> None:
        self._before_reply, self.dropped_reply = self._hash.copy(), {}
        if reply.blocks:
            self._hash.update(canonical_reply(reply.text, reply.calls))
            self.digest, self._nonempty_reply = self._hash.hexdigest()[:_LENGTH], reply
        else:
            self.digest = _digest_with(self._hash, canonical_reply("", ()))
            self.empty_replies[self.digest] = count
        self.ends[self.digest] = HistoryEnd(count, self._extras)
        if system := inline_system_before(self.messages, count):
            self._add_extras(system.text)

    def _add_input(self, message: Message) -> None:
        parts = (
            Image(part.url) if isinstance(part, Image) else part for part in message.results + message.parts
        )
        content = [part.text.strip() if isinstance(part, Text | ToolResult) else part for part in parts]
        self._hash.update(dumps((message.role, content)))
        is_result = message.role is Role.TOOL
        left_out = [a for a in message.attachments if is_result or (isinstance(a, Image) and a.detail)]
        if message.name or left_out:
            self._add_extras((message.name, left_out))

    def _add_extras(self, more: object) -> None:
        self._extras = _digest_with(self._hash, dumps((self._extras, more)))


class ChainCache:
    """Keeps the chain up to a request's last reply, so that the next request hashes only what it adds."""

    def __init__(self) -> None:
        self._known: Chain | None = None

    def chain(self, scope: Scope, messages: tuple[Message, ...]) -> Chain:
        known, length = self._known, history_length(messages)
        if known is None or known.scope != scope or messages[: len(known.messages)] != known.messages:
            known = Chain(scope)
        self._known = known.extended(messages[len(known.messages) : length])
        return self._known.extended(messages[length:])


def _digest_with(running: Any, data: bytes) -> str:
    longer = running.copy()
    longer.update(data)
    return str(longer.hexdigest()[:_LENGTH])


def _arguments(text: str) -> str:
    try:
        return _sorted(_read_arguments(text)).decode()
    except (msgspec.MsgspecError, RecursionError):
        return text
