"""A conversation's content: messages in no provider's format, and log entries in one provider's."""

from enum import StrEnum
from typing import Any

from app.values.base import Value


class Role(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"
    SYSTEM = "system"


class Text(Value, tag="text"):
    text: str


class Image(Value, tag="image"):
    url: str
    """An http(s) URL, which only the provider fetches, or a base64 data URL."""


Part = Text | Image


class ToolCall(Value):
    id: str
    name: str
    arguments: str
    """JSON text, exactly as the model wrote it."""


class ToolResult(Value):
    id: str
    content: str
    is_error: bool = False


class Message(Value):
    """What someone said. A tool message holds all the results of one round, in call order."""

    role: Role
    parts: tuple[Part, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        return cls(role, (Text(text),))

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text))


class Entry(Value):
    """One message of the log, as the provider receives it."""

    role: Role
    fragment: bytes
    """One or more comma-separated elements of the body's message array, without cache markers."""
    tokens: int
    """An estimate, in which an image counts as an image and not as its base64 text."""


class Tool(Value):
    name: str
    description: str
    parameters: dict[str, Any]
    source: str = "client"
    """`client`, or the name of the toolset that serves it."""
    strict: bool = False
    served_as: str | None = None
    """Its name at the source, when another source's tool had taken that name."""


CLIENT = "client"
SKILL_VIEW = "skill_view"
"""The source of the tool that loads a skill."""
IMAGE_TOKENS = 1600
"""About the most that an image takes, since providers scale large ones down."""


def estimate_tokens(size: int) -> int:
    """A rough count for `size` bytes of text. The provider's own count replaces it after each reply."""
    return (size + 3) // 4
