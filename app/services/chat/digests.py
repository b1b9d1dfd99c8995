"""Names a history by its content, so that a client's copy of it can be looked up.

The digests are stored. Changing how they are made costs every running chat one import.
"""

import hashlib
import re
from collections.abc import Sequence

import msgspec

from app.values.base import dumps
from app.values.messages import Message, Role, Text, ToolCall

_LENGTH = 32
# Clients drop a reply's reasoning, or fold it into its text in one of these ways.
_REASONING = re.compile(
    r'\s*(?:<(think|thinking)>.*?</\1>|<details type="reasoning".*?</details>)', re.DOTALL
)
# Other numbers stay, since an account's number may be all that tells two customers' prompts apart.
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_CLOCK = re.compile(
    r"(?=[\dADFJMNOSTW])(?:"
    r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm])?"
    r"|\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|\d\d? {_MONTH}|{_MONTH} +\d\d?(?:st|nd|rd|th)?\b"
    r"|(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b)"
)


def _number(text: str) -> float:
    """JavaScript writes 1.0 as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number


_read_arguments = msgspec.json.Decoder(float_hook=_number).decode
_sorted = msgspec.json.Encoder(order="sorted").encode


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def wording_of(instructions: str) -> str:
    return digest_of(_CLOCK.sub("0", instructions))


def with_asides(extras: str, messages: Sequence[Message]) -> str:
    """`extras`, once the system messages among these have been told too."""
    for message in messages:
        if message.role is Role.SYSTEM:
            extras = digest_of(extras + message.text)
    return extras


def reply_text(text: str) -> str:
    """What every client's copy of a reply agrees on."""
    if reasoning := _REASONING.match(text):
        text = text[reasoning.end() :]
    return (text.replace("\r\n", "\n") if "\r" in text else text).strip()


class Chain:
    """The digest of each beginning of a history that ends with a reply. System messages are no part of it."""

    def __init__(self, scope: Sequence[str | None], messages: Sequence[Message]) -> None:
        self._hash = running = hashlib.sha256(dumps(scope))
        self.root = running.hexdigest()[:_LENGTH]
        """Stands for the scope itself."""
        self.ends: dict[str, int] = {}
        """How many messages each digest covers, shortest first."""
        self.empty: dict[str, int] = {}
        """The ends that are empty replies. Many clients drop those, so no later digest depends on one."""
        for count, message in enumerate(messages, 1):
            role = message.role
            if role is Role.ASSISTANT and not message.blocks:
                digest = self.after("", ())
                self.ends[digest] = self.empty[digest] = count
            elif role is Role.ASSISTANT:
                running.update(_reply(message.text, message.calls))
                self.ends[running.hexdigest()[:_LENGTH]] = count
            elif role is Role.USER:
                content = [part.text.strip() if isinstance(part, Text) else part for part in message.parts]
                running.update(dumps((role, content)))
            elif role is Role.TOOL:
                running.update(dumps((role, [result.text.strip() for result in message.results])))

    def after(self, text: str, calls: Sequence[ToolCall]) -> str:
        """The digest of the whole history with this reply at its end."""
        running = self._hash.copy()
        running.update(_reply(text, calls))
        return running.hexdigest()[:_LENGTH]


def _reply(text: str, calls: Sequence[ToolCall]) -> bytes:
    if not calls:
        return dumps((Role.ASSISTANT, reply_text(text)))
    made = [(call.id, call.name, _arguments(call.arguments)) for call in calls]
    return dumps((Role.ASSISTANT, reply_text(text), made))


def _arguments(text: str) -> str:
    try:
        return _sorted(_read_arguments(text)).decode()
    except (msgspec.MsgspecError, RecursionError):
        return text
