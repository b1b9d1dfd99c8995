"""Names a history by its content, so that a client's copy of it can be looked up.

The digests are stored. Changing how they are made costs every running chat one import.
"""

import copy
import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from app.values.base import dumps
from app.values.messages import Image, Message, Role, Text, ToolCall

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
        self.scope = scope
        self.messages: tuple[Message, ...] = ()
        self.root = self._hash.hexdigest()[:_LENGTH]
        """Stands for the scope itself."""
        self.ends: dict[str, End] = {}
        """By digest, shortest first."""
        self.empty: dict[str, int] = {}
        """The ends that are empty replies. Many clients drop those, so no later digest depends on one."""
        self.extras = self._extras_before_reply = ""

    def extended(self, messages: tuple[Message, ...]) -> "Chain":
        """A chain with these messages too. This one must be empty or end with a reply."""
        chain, aside = copy.copy(self), ""
        chain._hash, chain.ends, chain.empty = self._hash.copy(), dict(self.ends), dict(self.empty)
        chain.messages += messages
        for count, message in enumerate(messages, len(self.messages) + 1):
            if message.role is Role.SYSTEM:
                aside = message.text
            elif message.role is Role.ASSISTANT:
                chain._add_reply(message, count)
                if aside:
                    chain._add_extras(aside)
                    aside = ""
            else:
                chain._add_input(message)
        return chain

    def after(self, text: str, calls: Sequence[ToolCall]) -> str:
        """The digest of the whole history with this reply at its end."""
        return _extended(self._hash, gist_of(text, calls))

    def hints_after(self, text: str, calls: Sequence[ToolCall]) -> tuple[str, str]:
        """What finds a session that ends with this reply: the history without its ids, or it alone."""
        return self._hints(self._hash, self.extras, text, calls)

    def hints(self, reply: Message) -> tuple[str, str]:
        """The same, for the history's own last reply."""
        return self._hints(self._before_reply, self._extras_before_reply, reply.text, reply.calls)

    def _hints(self, before: Any, extras: str, text: str, calls: Sequence[ToolCall]) -> tuple[str, str]:
        respelled = _extended(before, dumps(extras) + gist_of(text, calls, ids=False))
        return respelled, digest_of(self.root + gist_of(text, calls).decode())

    def _add_reply(self, reply: Message, count: int) -> None:
        self._before_reply, self._extras_before_reply = self._hash.copy(), self.extras
        if reply.blocks:
            self._hash.update(gist_of(reply.text, reply.calls))
            digest = self._hash.hexdigest()[:_LENGTH]
        else:
            self.empty[digest := self.after("", ())] = count
        self.ends[digest] = End(count, self.extras)

    def _add_input(self, message: Message) -> None:
        content: list[object] = [result.text.strip() for result in message.results]
        for part in message.parts:
            content.append(
                part.text.strip()
                if isinstance(part, Text)
                else Image(part.url)
                if isinstance(part, Image)
                else part
            )
        self._hash.update(dumps((message.role, content)))
        left_out = [
            a for a in message.attachments if message.role is Role.TOOL or (isinstance(a, Image) and a.detail)
        ]
        if message.name or left_out:
            self._add_extras((message.name, left_out))

    def _add_extras(self, more: object) -> None:
        self.extras = _extended(self._hash, dumps((self.extras, more)))


class ChainMemo:
    """Keeps the chain up to a request's last reply, from which the next request's is likely to go on."""

    def __init__(self) -> None:
        self._known: Chain | None = None

    def chain(self, scope: Scope, messages: tuple[Message, ...]) -> Chain:
        known, past = self._known, past_of(messages)
        if known is None or known.scope != scope or messages[: len(known.messages)] != known.messages:
            known = Chain(scope)
        self._known = known.extended(messages[len(known.messages) : past])
        return self._known.extended(messages[past:])


def past_of(messages: Sequence[Message]) -> int:
    """How many messages there are up to the end of the last reply."""
    count = len(messages)
    while count and messages[count - 1].role is not Role.ASSISTANT:
        count -= 1
    return count


def _extended(running: Any, data: bytes) -> str:
    longer = running.copy()
    longer.update(data)
    return str(longer.hexdigest()[:_LENGTH])


def _arguments(text: str) -> str:
    try:
        return _sorted(_read_arguments(text)).decode()
    except (msgspec.MsgspecError, RecursionError):
        return text
