"""The body of a Chat Completions request."""

import copy
import hashlib
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from app.errors import Invalid
from app.schemas.chat_completions.messages import ChatMessage, MessageReader
from app.schemas.chat_completions.resent import Abridged, Beginning
from app.schemas.common import Name
from app.schemas.tools import ToolIn, ToolsIn, tools_of
from app.services.chat import ChatRequest
from app.services.chat.digests import ChainCache
from app.services.turns.request import Idempotency
from app.values.base import dumps
from app.values.calls import Sampling
from app.values.messages import Message, Role
from app.values.prefix import Choices

# Ignoring one of these would give the client something other than it asked for. Each is listed with its
# harmless value, and the advice that its error gives.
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
    """Any other field is either passed on, or dropped and named in the header `X-Warmprefix-Dropped`."""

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
        """Return the request, and its parsed history for the next request to start from.

        If `body` is given, this model holds only the messages and tools that an earlier request did not.
        """
        self._check_supported()
        known = body.known if body else Beginning(MessageReader())
        tools = known.tools if body and body.has_known_tools else tools_of(self.tools) or ()
        reader, chain_cache = known.reader.copy(), copy.copy(known.chain_cache) or ChainCache()
        length = max((n for n, m in enumerate(self.messages, 1) if m["role"] == "assistant"), default=0)
        reader.read(self.messages[:length])
        beginning = Beginning(reader.copy(), body.tools_digest if body else 0, tools, chain_cache)
        reader.read(self.messages[length:])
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
        request = request.replace(stream=bool(self.stream), idempotency=idempotency, fields=others)
        return request.replace(file_count=reader.file_count, chain_cache=chain_cache), beginning

    def _check_supported(self) -> None:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value not in (None, _UNSUPPORTED[name][0]):
                detail = f"`{name}` is not supported: {_UNSUPPORTED[name][1]}."
                raise Invalid("unsupported_parameter", detail, param=name)

    def _choices(self) -> Choices:
        """Return the settings that a cache depends on, less any default, so stating one breaks nothing."""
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
