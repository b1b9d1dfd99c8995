"""Names a history by its content, so that a client's copy of it can be looked up.

The digests are stored. Changing how they are made costs every running chat one import.
"""

import copy
import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from app.services.chat.history import aside_before
from app.values.base import dumps
from app.values.messages import Image, Message, Role, Text, ToolCall, ToolResult

Scope = tuple[str | None, ...]

_LENGTH = 32
# Clients drop a reply's reasoning, or fold it into its text in one of these ways.
_REASONING = re.compile(
    r'\s*(?:<(think|thinking)>.*?</\1>|<details type="reasoning".*?</details>)', re.DOTALL
)


def _number(text: str) -> float:
    """JavaScript writes 1.0 as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number


_read_arguments = msgspec.json.Decoder(float_hook=_number).decode
_sorted = msgspec.json.Encoder(order="sorted").encode


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def reply_text(text: str) -> str:
    """What every client's copy of a reply agrees on."""
    if reasoning := _REASONING.match(text):
        text = text[reasoning.end() :]
    return (text.replace("\r\n", "\n") if "\r" in text else text).strip()


def gist_of(text: str, calls: Sequence[ToolCall], *, ids: bool = True) -> bytes:
    """A reply, without what clients change in their copies of it."""
    if not calls:
        return dumps((Role.ASSISTANT, reply_text(text)))
    made = [(call.id if ids else "", call.name, _arguments(call.arguments)) for call in calls]
    return dumps((Role.ASSISTANT, reply_text(text), made))


class End(NamedTuple):
    """A beginning of a history that ends with a reply."""

    length: int
    extras: str
    """Stands for what its digest leaves out: names, images' detail, results' attachments, and the system
    messages but for that reply's own, which the client may or may not send again."""


class Chain:
    """The digest of each beginning of a history that ends with a reply."""

    def __init__(self, scope: Scope) -> None:
        self._hash = self._before_reply = hashlib.sha256(dumps(scope))
        self.scope, self.root = scope, _extended(self._hash, b"")
        self.messages: tuple[Message, ...] = ()
        self.ends: dict[str, End] = {}
        """By digest, shortest first."""
        self.empty: dict[str, int] = {}
        """The ends that are empty replies. Many clients drop those, so no later digest depends on one."""
        self.unanswered: dict[str, int] = {}
        """The end that an empty reply would make before the newest question, if no reply stands there."""
        self.digest = self._extras = ""
        """Of the history up to its last reply."""
        self._said = Message(Role.ASSISTANT)

    def extended(self, messages: tuple[Message, ...]) -> "Chain":
        chain = copy.copy(self)
        chain._hash, chain.ends, chain.empty = self._hash.copy(), dict(self.ends), dict(self.empty)
        chain.messages += messages
        for count, message in enumerate(messages, len(self.messages) + 1):
            if message.role is Role.ASSISTANT:
                chain._add_reply(message, count)
            elif message.role is not Role.SYSTEM:
                if count > 1 and chain.messages[count - 2].role is not Role.ASSISTANT:
                    chain.unanswered = {_extended(chain._hash, gist_of("", ())): count - 1}
                chain._add_input(message)
        return chain

    def hints(self) -> tuple[str, str, str]:
        """Lesser signs: the history but for its last ids, and its last real reply with and without ids."""
        end, said = self.ends[self.digest], self._said
        last = self.messages[end.length - 1]
        respelled = _extended(
            self._before_reply, dumps(end.extras) + gist_of(last.text, last.calls, ids=False)
        )
        reply, alike = (gist_of(said.text, said.calls, ids=ids).decode() for ids in (True, False))
        return respelled, digest_of(self.root + reply), digest_of(self.root + alike)

    def _add_reply(self, reply: Message, count: int) -> None:
        self._before_reply, self.unanswered = self._hash.copy(), {}
        if reply.blocks:
            self._hash.update(gist_of(reply.text, reply.calls))
            self.digest, self._said = self._hash.hexdigest()[:_LENGTH], reply
        else:
            self.digest = _extended(self._hash, gist_of("", ()))
            self.empty[self.digest] = count
        self.ends[self.digest] = End(count, self._extras)
        if aside := aside_before(self.messages, count):
            self._add_extras(aside.text)

    def _add_input(self, message: Message) -> None:
        said = (
            Image(part.url) if isinstance(part, Image) else part for part in message.results + message.parts
        )
        content = [part.text.strip() if isinstance(part, Text | ToolResult) else part for part in said]
        self._hash.update(dumps((message.role, content)))
        is_result = message.role is Role.TOOL
        left_out = [a for a in message.attachments if is_result or (isinstance(a, Image) and a.detail)]
        if message.name or left_out:
            self._add_extras((message.name, left_out))

    def _add_extras(self, more: object) -> None:
        self._extras = _extended(self._hash, dumps((self._extras, more)))


def _extended(running: Any, data: bytes) -> str:
    longer = running.copy()
    longer.update(data)
    return str(longer.hexdigest()[:_LENGTH])


def _arguments(text: str) -> str:
    try:
        return _sorted(_read_arguments(text)).decode()
    except (msgspec.MsgspecError, RecursionError):
        return text
