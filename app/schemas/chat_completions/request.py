"""The Chat Completions request, and the shapes of its replies."""

import copy
import hashlib
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, field_validator
from typing_extensions import TypedDict

from app.errors import Invalid
from app.schemas.chat_completions.messages import ChatMessage, ChatToolCall, MessageReader
from app.schemas.chat_completions.resent import Abridged, Beginning
from app.schemas.common import Name
from app.schemas.tools import ToolIn, ToolsIn, tools_of
from app.services.chat import ChatRequest
from app.services.chat.request import ChainMemo
from app.services.turns.request import Idempotency
from app.values.base import dumps
from app.values.calls import Sampling
from app.values.messages import Message, Role
from app.values.prefix import Choices

# Ignoring one of these would give the client something other than it asked for. Each has a harmless value.
_UNSUPPORTED: dict[str, tuple[object, str]] = {
    "n": (1, "a conversation has one next reply; send a request for each"),
    "logprobs": (False, "probabilities are not returned"),
    "top_logprobs": (0, "probabilities are not returned"),
    "logit_bias": ({}, "set it in the profile's provider.extra"),
    "modalities": (["text"], "replies are text"),
    "audio": (None, "replies are text"),
    "functions": ([], "send `tools`"),
    "function_call": (None, "send `tool_choice`"),
    "web_search_options": (None, "give the profile a search tool"),
}
_TOOL_KEYS = {*ToolIn.model_fields, "input_schema"}


def _known_keys(tool: Any) -> Any:
    if not isinstance(tool, dict):
        return tool
    fields = tool["function"] if isinstance(tool.get("function"), dict) else tool
    return {key: value for key, value in fields.items() if key in _TOOL_KEYS}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatCompletionIn(BaseModel):
    """Any other field is carried or, with its name in the header `X-Warmprefix-Dropped`, left out."""

    model_config = ConfigDict(extra="allow")

    model: Name = Field(description="The name of a profile.")
    messages: list[ChatMessage] = Field(min_length=1)
    user: Name | Literal[""] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    tools: ToolsIn | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None
    reasoning_effort: Name | None = None
    max_tokens: int | None = Field(default=None, gt=0, lt=2**31)
    max_completion_tokens: int | None = Field(default=None, gt=0, lt=2**31)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None

    @field_validator("tools", mode="before")
    @classmethod
    def _without_unknown_keys(cls, tools: Any) -> Any:
        return list(map(_known_keys, tools)) if isinstance(tools, list) else tools

    def request(
        self, named: str | None, key: str | None, body: Abridged | None
    ) -> tuple[ChatRequest, Beginning]:
        """The request, and what the next one need not read again.

        With `body`, this holds only what an earlier request did not.
        """
        self._check_supported()
        known = body.known if body else Beginning(MessageReader())
        tools = known.tools if body and body.has_known_tools else tools_of(self.tools) or ()
        reader, memo = known.reader.copy(), copy.copy(known.memo) or ChainMemo()
        past = max((n for n, m in enumerate(self.messages, 1) if m["role"] == "assistant"), default=0)
        reader.read(self.messages[:past])
        beginning = Beginning(reader.copy(), body.tools_digest if body else 0, tools, memo)
        reader.read(self.messages[past:])
        instructions, messages = reader.finish()
        if not messages and instructions:  # some clients put a whole side request in a system message
            instructions, messages = "", (Message.of(Role.USER, instructions),)
        if not messages:
            raise Invalid("invalid_messages", "messages holds nothing to answer.", param="messages")
        request = ChatRequest(
            self.model,
            instructions,
            messages,
            self.user or None,
            named,
            tools,
            self._choices(),
            self._sampling(),
        )
        idempotency = Idempotency(key, hashlib.sha256(dumps(request)).hexdigest()) if key else None
        others = {
            k: v for k, v in (self.model_extra or {}).items() if v is not None and k not in _UNSUPPORTED
        }
        request = request.replace(stream=bool(self.stream), idempotency=idempotency, fields=others, memo=memo)
        return request, beginning

    def _check_supported(self) -> None:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value not in (None, _UNSUPPORTED[name][0]):
                detail = f"`{name}` is not supported: {_UNSUPPORTED[name][1]}."
                raise Invalid("unsupported_parameter", detail, param=name)

    def _choices(self) -> Choices:
        """A default that is spelt out is left out, so that spelling it breaks no cache."""
        plain = not self.response_format or self.response_format.get("type") == "text"
        return Choices(
            None if self.tool_choice == "auto" else self.tool_choice,
            self.parallel_tool_calls,
            None if plain else self.response_format,
            self.reasoning_effort,
        )

    def _sampling(self) -> Sampling:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return Sampling(
            self.max_completion_tokens or self.max_tokens,
            self.temperature,
            self.top_p,
            tuple(filter(None, stop)),
            self.seed,
            self.frequency_penalty,
            self.presence_penalty,
        )


class ChatReply(TypedDict):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ChatToolCall]]


FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


class ChatChoice(TypedDict):
    index: int
    message: ChatReply
    finish_reason: FinishReason


class ChatPromptDetails(TypedDict):
    cached_tokens: int
    cache_write_tokens: NotRequired[int]


class ChatCompletionDetails(TypedDict):
    reasoning_tokens: int


class ChatUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: NotRequired[ChatPromptDetails]
    completion_tokens_details: NotRequired[ChatCompletionDetails]


class ChatCompletionOut(TypedDict):
    """`id` is the turn's. `usage` is null if the provider reported none."""

    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[ChatChoice]
    usage: ChatUsage | None


class ModelOut(BaseModel):
    id: str = Field(description="A profile's name.")
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "warmprefix"


class ModelsOut(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelOut]
