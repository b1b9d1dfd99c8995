"""A request as the simulator received it."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

Format = Literal["anthropic", "responses", "chat"]


@dataclass(eq=False)
class Recorded:
    format: Format
    path: str
    headers: dict[str, str] = field(repr=False)
    """The headers, with their names in lower case."""
    body: bytes = field(repr=False)
    at: float = 0.0
    json: dict[str, Any] = field(default_factory=dict, repr=False)
    """The parsed body. It is empty if the body is not a JSON object."""
    status: int = 0
    """The reply's status. It is zero until the simulator has chosen its answer."""
    error: str | None = None
    """The message of the refusal or fault."""
    answered: bool = False
    """Whether a whole reply with text or tool calls was written."""
    response_id: str | None = None
    input_tokens: int = 0
    """The whole prompt, cached and written tokens included."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    """What the request has been charged so far."""

    @property
    def system_text(self) -> str:
        field_text = _text(self.json.get("system") or self.json.get("instructions"))
        return "\n\n".join(filter(None, [field_text, *map(_text, self._leading)]))

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages or input items after the leading system and developer messages."""
        return self._items[len(self._leading) :]

    @property
    def first_text(self) -> str:
        return _text([message for message in self.messages if message.get("role") == "user"][:1])

    @property
    def last_text(self) -> str:
        return _text(self.messages[-1:])

    @property
    def tool_names(self) -> list[str]:
        return [tool.get("function", tool).get("name") for tool in self.json.get("tools") or ()]

    @property
    def session_id(self) -> str | None:
        return self._origin[0]

    @property
    def turn_id(self) -> str | None:
        return self._origin[1]

    @property
    def purpose(self) -> str | None:
        return self._origin[2]

    @property
    def _origin(self) -> list[str | None]:
        parts = self.headers.get("x-client-request-id", "").rsplit(".", 2)
        return [None if part == "-" else part for part in parts] if len(parts) == 3 else [None] * 3

    @property
    def _items(self) -> list[dict[str, Any]]:
        items = self.json.get("input" if self.format == "responses" else "messages") or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    @property
    def _leading(self) -> list[dict[str, Any]]:
        return list(takewhile(lambda item: item.get("role") in ("system", "developer"), self._items))


def _text(value: object) -> str:
    if isinstance(value, dict):
        return _text(value.get("text") or value.get("content") or value.get("output"))
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_text, value)))
    return value if isinstance(value, str) else ""
