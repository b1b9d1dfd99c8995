"""Messages in the Chat Completions shape, and the reader that turns them into a conversation.

They are typed dicts, which pydantic checks at a fraction of a model's cost: a client resends them all.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from app.errors import Invalid
from app.schemas.common import MAX_NAME_LENGTH
from app.services.chat.history import results_as_user_message
from app.values.attachments import PDF, media_type_of
from app.values.messages import (
    BLANK,
    Document,
    Image,
    Message,
    Part,
    Role,
    Text,
    ToolCall,
    ToolResult,
    plain_data_url,
)

_PDF_START = "JVBER"
"""How a PDF begins in base64, which some clients send without the head of a data URL."""


class ChatImage(TypedDict):
    url: str
    detail: NotRequired[Any]


class ChatFile(TypedDict):
    file_data: NotRequired[str | None]
    filename: NotRequired[str | None]


class ChatPart(TypedDict):
    type: str
    text: NotRequired[str | None]
    refusal: NotRequired[str | None]
    image_url: NotRequired[ChatImage | str | None]
    file: NotRequired[ChatFile | None]


class ChatFunctionCall(TypedDict):
    name: str
    arguments: NotRequired[str | None]


class ChatToolCall(TypedDict):
    id: str
    type: NotRequired[Literal["function"] | None]
    function: ChatFunctionCall


class ChatMessage(TypedDict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: NotRequired[str | list[ChatPart] | None]
    tool_calls: NotRequired[list[ChatToolCall] | None]
    tool_call_id: NotRequired[str | None]
    name: NotRequired[Any]


def conversation_of(messages: Sequence[ChatMessage]) -> tuple[str, tuple[Message, ...]]:
    """Return the system prompt, and the other messages as providers accept them. Calls may be left open."""
    reader = MessageReader()
    reader.read(messages)
    instructions, found = reader.finish()
    return instructions, tuple(results_as_user_message(m) if m is found[0] else m for m in found if m.blocks)


class MessageReader:
    """Checks and converts a client's messages, a batch at a time.

    Inline system messages keep their role, and empty replies their place. Tool results may come first.
    """

    def __init__(self) -> None:
        self.count = 0
        """How many of the client's messages it has read."""
        self.file_count = 0
        """How many images and documents those hold."""
        self._instructions: list[str] = []
        self._found: list[Message] = []
        self._open: dict[str, str] = {}
        """The round's calls: each id as the client spells it, and the id that it is stored under."""
        self._results: dict[str, str | tuple[Part, ...]] = {}
        self._waiting_system: list[Message] = []
        """Inline system messages that are held back until the round's results are in."""
        self._used_ids: set[str] = set()
        self._calls_at = 0
        self._has_split_reply = False
        self._empty_reply_at = 0

    def read(self, messages: Sequence[ChatMessage]) -> None:
        for index, message in enumerate(messages, self.count):
            role = message["role"]
            if role == "user":
                self._user(index, message)
            elif role == "assistant":
                self._assistant(index, message)
            elif role == "tool":
                self._result(index, message)
            else:
                self._system(index, message)
        self.count += len(messages)

    def copy(self) -> "MessageReader":
        other = MessageReader()
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def _system(self, index: int, message: ChatMessage) -> None:
        if not (text := Message(Role.SYSTEM, _parts(index, message)).text).strip():
            return
        if self._open:
            self._waiting_system.append(Message.of(Role.SYSTEM, text))
        elif self._found:
            self._append(Message.of(Role.SYSTEM, text))
        else:
            self._instructions.append(text)

    def _user(self, index: int, message: ChatMessage) -> None:
        self._close_round()
        said = Message(Role.USER, _parts(index, message) or (Text(BLANK),), _name(message))
        self.file_count += len(said.attachments)
        self._append(said)

    def _assistant(self, index: int, message: ChatMessage) -> None:
        if self._results:
            self._close_round()
        parts, listed = _parts(index, message), message.get("tool_calls")
        calls = tuple(self._call(index, call) for call in listed) if listed else ()
        if parts or calls:
            self._has_split_reply |= bool(self._found) and self._found[-1].role is Role.ASSISTANT
            self._found.append(Message(Role.ASSISTANT, parts + calls, _name(message)))
        elif self._found and self._found[-1].role is not Role.ASSISTANT:
            self._empty_reply_at = len(self._found)

    def _result(self, index: int, message: ChatMessage) -> None:
        if not (call_id := message.get("tool_call_id")):
            raise _invalid(index, "a tool message needs a tool_call_id")
        if not self._found:
            self._open[call_id] = call_id
        if call_id not in self._open:
            raise _invalid(index, f"the assistant message before this result has no tool call {call_id!r}")
        if call_id in self._results:
            raise _invalid(index, f"the tool call {call_id!r} has a result already")
        parts = _parts(index, message)
        result = Message(Role.TOOL, parts)
        self.file_count += len(files := result.attachments)
        self._results[call_id] = parts if files else result.text

    def finish(self) -> tuple[str, tuple[Message, ...]]:
        """Return the system prompt and the other messages."""
        if self._results or self._waiting_system:
            self._close_round()
        found = _with_replies_joined(self._found) if self._has_split_reply else self._found
        return "\n\n".join(self._instructions), tuple(found)

    def _append(self, message: Message) -> None:
        if self._found and self._empty_reply_at == len(self._found):
            self._found.append(Message(Role.ASSISTANT))
        self._found.append(message)

    def _call(self, index: int, call: ChatToolCall) -> ToolCall:
        given = unique = call["id"]
        if not given or given in self._open:
            raise _invalid(index, "each tool call needs an id of its own")
        while unique in self._used_ids:  # some servers number each reply's calls afresh, which others refuse
            unique = f"{unique}_{len(self._used_ids)}"
        self._used_ids.add(unique)
        self._open[given], self._calls_at = unique, index
        arguments = call["function"].get("arguments")
        return ToolCall(
            unique, call["function"]["name"], arguments if arguments and arguments != "null" else "{}"
        )

    def _close_round(self) -> None:
        if not self._open:
            return
        if missing := [call_id for call_id in self._open if call_id not in self._results]:
            raise _invalid(self._calls_at, f"no tool message answers the tool call {missing[0]!r}")
        results = tuple(ToolResult(unique, self._results[given]) for given, unique in self._open.items())
        self._found += [Message(Role.TOOL, results), *self._waiting_system]
        self._open, self._results, self._waiting_system = {}, {}, []


def _with_replies_joined(messages: Sequence[Message]) -> Iterator[Message]:
    """Join assistant messages in a row, since some clients split one reply into several."""
    for role, run in groupby(messages, lambda message: message.role):
        if role is Role.ASSISTANT:
            reply = Message(role, tuple([block for message in run for block in message.blocks]))
            yield Message(role, reply.parts + reply.calls)
        else:
            yield from run


def _parts(index: int, message: ChatMessage) -> tuple[Part, ...]:
    """Return a message's content without blank text, which providers refuse."""
    content = message.get("content")
    if isinstance(content, str):
        return (Text(content),) if content and not content.isspace() else ()
    parts: list[Part] = []
    for part in content or ():
        kind = part["type"]
        if kind in ("text", "refusal"):
            if (text := part.get("text") or part.get("refusal") or "").strip():
                parts.append(Text(text))
        elif kind in ("image_url", "file") and message["role"] in ("user", "tool"):
            parts.append(_image(index, part) if kind == "image_url" else _document(index, part))
        elif message["role"] != "assistant" or kind not in ("reasoning", "thinking"):
            raise _invalid(index, f"a {message['role']} message cannot hold a part of type {kind!r}")
    return tuple(parts)


def _image(index: int, part: ChatPart) -> Image:
    image = part.get("image_url") or ""
    url = image if isinstance(image, str) else image["url"]
    if not _is_url(url):
        raise _invalid(index, "an image needs an http(s) URL or a data URL")
    detail = None if isinstance(image, str) else image.get("detail")
    return Image(plain_data_url(url), detail if detail in ("low", "high", "original") else "")


def _document(index: int, part: ChatPart) -> Document:
    file = part.get("file") or {}
    url = file.get("file_data") or ""
    if url.startswith(_PDF_START):
        url = f"data:{PDF};base64,{url}"
    if not _is_url(url):
        raise _invalid(index, "a file needs `file_data` with a data URL, since no files are stored here")
    return Document(plain_data_url(url), file.get("filename") or "")


def _is_url(url: str) -> bool:
    return url[:8].lower().startswith(("https://", "http://")) or bool(media_type_of(url))


def _name(message: ChatMessage) -> str:
    name = message.get("name")
    return " ".join(name[:MAX_NAME_LENGTH].split()) if isinstance(name, str) else ""


def _invalid(index: int, cause: str) -> Invalid:
    return Invalid("invalid_messages", f"messages[{index}]: {cause}.", param=f"messages[{index}]")
