"""A conversation's content: messages in no provider's format, and log entries in one provider's."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Self

from msgspec.structs import astuple

from app.values.base import Value
from app.values.tool_definitions import normalised


class Role(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"
    SYSTEM = "system"


class Text(Value, tag="text"):
    text: str


class Image(Value, tag="image", dict=True):
    """An image. Its `__dict__` caches what was read of the file, and is neither stored nor compared."""

    url: str
    """An http(s) URL, which only the provider fetches, or a base64 data URL."""
    detail: str = ""
    """The resolution to ask for, such as `low`, in the formats that take one."""
    name: str = ""
    """The file's name, which the transcript shows and the model is not told."""


class Document(Value, tag="document", dict=True):
    url: str
    """An http(s) URL, which only the provider fetches, or a base64 data URL."""
    name: str = ""

    @property
    def filename(self) -> str:
        """The name, or a stand-in for the formats that require one."""
        return self.name or "document.pdf"


Attachment = Image | Document
Part = Text | Image | Document
"""A piece of a user's message or of a tool's result."""
Content = str | tuple[Part, ...]


def plain_data_url(url: str) -> str:
    """Put a data URL's header in lower case, which is all that providers take."""
    head, comma, _ = url[:256].partition(",")
    return head.lower() + url[len(head) :] if comma and head[:5].lower() == "data:" else url


class ToolCall(Value):
    id: str
    name: str
    arguments: str
    """JSON text, exactly as the model wrote it."""


class ToolResult(Value):
    id: str
    content: Content
    is_error: bool = False

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Text(self.content),) if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else _text_of(self.content)

    def with_text(self, change: Callable[[str], str]) -> Self:
        """Apply `change` to each piece of its text."""
        if isinstance(self.content, str):
            return self.replace(content=change(self.content))
        parts = (Text(change(part.text)) if isinstance(part, Text) else part for part in self.content)
        return self.replace(content=tuple(parts))


class Reasoning(Value):
    """The readable part of a model's reasoning. Only the stored fragment, with its signature, is resent."""

    text: str


class Opaque(Value):
    """Content that the service does not model, kept as one wire format spells it."""

    wire: str
    data: bytes


Block = Part | ToolCall | ToolResult | Reasoning | Opaque


class Message(Value):
    """A message, as blocks in order. A tool message holds all the results of one round, in call order."""

    role: Role
    blocks: tuple[Block, ...] = ()
    name: str = ""
    """The speaker's name, where a client tells its participants apart."""
    from_system: bool = False
    """Whether it is a system message that is sent as the user's, since no user message is next to it."""
    client_id: str | None = None
    """The client's own id for it, which only the transcript keeps."""

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        return cls(role, (Text(text),))

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple([block for block in self.blocks if isinstance(block, Part)])

    @property
    def shown_as(self) -> Role:
        """Its role in the transcript."""
        return Role.SYSTEM if self.from_system else self.role

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple([block for block in self.blocks if isinstance(block, ToolCall)])

    @property
    def results(self) -> tuple[ToolResult, ...]:
        return tuple([block for block in self.blocks if isinstance(block, ToolResult)])

    @property
    def attachments(self) -> list[Attachment]:
        """Its images and documents, those in tool results included."""
        return [
            part
            for block in self.blocks
            for part in (block.parts if isinstance(block, ToolResult) else (block,))
            if isinstance(part, Attachment)
        ]

    @property
    def text(self) -> str:
        return _text_of(self.blocks)

    def with_text(self, change: Callable[[str], str]) -> Self:
        """Apply `change` to each piece of text, in tool results too."""

        def changed(block: Block) -> Block:
            if isinstance(block, Text):
                return Text(change(block.text))
            return block.with_text(change) if isinstance(block, ToolResult) else block

        return self.replace(blocks=tuple(map(changed, self.blocks)))

    def portable(self) -> Self:
        """Return it in a shape that every wire format takes: a reply's text in one piece, then its calls."""
        if self.role is not Role.ASSISTANT:
            return self
        text = "".join(block.text for block in self.blocks if isinstance(block, Text))
        return self.replace(blocks=(Text(text), *self.calls) if text else self.calls)


def _text_of(blocks: tuple[Block, ...]) -> str:
    return "\n\n".join([block.text for block in blocks if isinstance(block, Text)])


class Entry(Value):
    """One message of the log, as the provider receives it."""

    role: Role
    fragment: bytes
    """One or more comma-separated elements of the body's message array, without cache markers."""
    tokens: int
    """Its estimated tokens. An image or a document counts as one image, and not as its base64 text."""


class Tool(Value):
    name: str
    description: str
    parameters: dict[str, Any]
    source: str = "client"
    """`client`, or the name of the toolset that serves it."""
    strict: bool = False
    served_as: str | None = None
    """Its name at the source, when another source's tool had taken that name."""

    def __eq__(self, other: object) -> bool:
        """Compare schemas by meaning, so that one which is only written another way breaks no cache."""
        if not isinstance(other, Tool):
            return False
        return astuple(self) == astuple(other) or (
            self._without_schema() == other._without_schema()
            and bool(normalised(self.parameters) == normalised(other.parameters))
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def _without_schema(self) -> list[object]:
        return [getattr(self, name) for name in self.__struct_fields__ if name != "parameters"]


BLANK = "(empty)"
"""The text that is sent in place of an empty message, which providers refuse."""
CLIENT = "client"
SKILL_VIEW = "skill_view"
"""The source of the tool that loads a skill."""
IMAGE_TOKENS = 1600
"""About the most tokens that an image takes, since providers scale large ones down."""


def estimate_tokens(size: int) -> int:
    """Estimate the tokens in `size` bytes of text. The provider's count replaces it after each reply."""
    return (size + 3) // 4


def text_tokens(*texts: str) -> int:
    """Estimate the tokens in these texts from their bytes, since a character can take up to four."""
    return estimate_tokens(
        sum([len(text if text.isascii() else text.encode(errors="replace")) for text in texts])
    )
