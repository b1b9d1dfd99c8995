"""The parts of a Messages request that the simulator reads."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

SAMPLING = frozenset({"temperature", "top_p", "top_k"})
FIELDS = SAMPLING | {
    *("cache_control", "container", "diagnostics", "inference_geo", "max_tokens", "messages", "metadata"),
    *("model", "output_config", "service_tier", "speed", "stop_sequences", "stream", "system", "thinking"),
    *("tool_choice", "tools"),
}
BETA_FIELDS = FIELDS | {
    *("billing_policy", "compaction", "context_management", "fallback_credit_token", "fallbacks"),
    *("mcp_servers", "resumption", "server_timeout_minutes", "thread"),
}


class CacheControl(Struct, forbid_unknown_fields=True):
    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] = "5m"


class Block(Struct, tag_field="type", kw_only=True):
    cache_control: CacheControl | None = None


class Text(Block, tag="text"):
    text: str


class Image(Block, tag="image"):
    source: dict[str, Any]


class Document(Block, tag="document"):
    source: dict[str, Any]


class Thinking(Block, tag="thinking"):
    thinking: str
    signature: str


class RedactedThinking(Block, tag="redacted_thinking"):
    data: str


class ToolUse(Block, tag="tool_use"):
    id: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]+\Z")]
    name: Annotated[str, Meta(min_length=1)]
    input: dict[str, Any]


class ToolResult(Block, tag="tool_result"):
    tool_use_id: str
    content: str | list[Text | Image | Document] = ""
    is_error: bool = False


class ToolAddition(Block, tag="tool_addition"):
    tool: dict[str, Any]


class ToolRemoval(Block, tag="tool_removal"):
    tool: dict[str, Any]


Content = (
    Text | Image | Document | Thinking | RedactedThinking | ToolUse | ToolResult | ToolAddition | ToolRemoval
)


class Message(Struct, forbid_unknown_fields=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[Content]
    clear_at: str | None = None
    output_config: dict[str, Any] | None = None

    @property
    def blocks(self) -> list[Content]:
        return [Text(self.content)] if isinstance(self.content, str) else self.content


class Tool(Struct):
    name: Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_-]{1,128}\Z")]
    type: str | None = None
    input_schema: dict[str, Any] | None = None
    strict: bool = False
    defer_loading: bool = False
    cache_control: CacheControl | None = None


class ThinkingConfig(Struct):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int = 0


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None


class Diagnostics(Struct):
    previous_message_id: str | None = None


class Body(Struct):
    model: str
    max_tokens: Annotated[int, Meta(ge=0)]
    messages: Annotated[list[Message], Meta(min_length=1)]
    system: str | list[Text] = ""
    tools: list[Tool] = []
    tool_choice: ToolChoice | None = None
    thinking: ThinkingConfig | None = None
    output_config: dict[str, Any] = {}
    cache_control: CacheControl | None = None
    diagnostics: Diagnostics | None = None
    stream: bool = False
