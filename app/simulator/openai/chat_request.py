"""Reads and checks a Chat Completions request. Unknown fields pass, as on self-hosted servers."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from app.simulator import models
from app.simulator.exchange import Json, Request, is_json, typed
from app.simulator.openai.reader import CacheOptions, Part, Reader, ToolName
from app.simulator.script import Refusal

PARTS = ("text", "image_url", "input_audio", "file", "refusal")
NO_TOOLS_WITH_REASONING_FROM = (5, 4)


class Function(Struct):
    name: ToolName


class Tool(Struct):
    type: Literal["function"]
    function: Function


class Invocation(Struct):
    name: ToolName
    arguments: str


class ToolCall(Struct):
    id: Annotated[str, Meta(min_length=1)]
    type: Literal["function"]
    function: Invocation
    extra_content: dict[str, Any] | None = None


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    reasoning_content: str | None = None
    tool_calls: Annotated[list[ToolCall], Meta(min_length=1)] | None = None
    tool_call_id: str = ""


class Body(Struct):
    model: str
    messages: Annotated[list[Message], Meta(min_length=1)]
    tools: list[Tool] | None = None
    reasoning_effort: str | None = None
    reasoning: dict[str, Any] | None = None
    thinking: dict[str, Any] = {}
    chat_template_kwargs: dict[str, Any] = {}
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    prompt_cache_options: CacheOptions | None = None


def read(raw: Json, headers: Mapping[str, str]) -> Request:
    body = typed(raw, Body)
    reader = Reader(raw, body.prompt_cache_options)
    thinking = _thinks(body)
    _check_settings(body, reader.version, thinking)
    reader.add_settings(
        text_format=raw.get("response_format"),
        effort=(body.reasoning_effort, body.reasoning),
        verbosity=raw.get("verbosity"),
    )
    if models.signs_calls(body.model):
        _check_signatures(body.messages)
    deepseek = models.is_deepseek(body.model)
    late_system = models.template_takes_late_system_messages(body.model)
    for index, message in enumerate(body.messages):
        _check_message(message, index)
        if message.role == "tool":
            reader.add_result(message.tool_call_id, message.content or "")
            continue
        reader.require_results()
        if message.role == "system" and index > 0 and not late_system:
            raise Refusal("System message must be at the beginning.", param=f"messages[{index}]")
        must_replay = deepseek and thinking and body.tools and message.role == "assistant"
        if must_replay and message.reasoning_content is None:
            raise Refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
        if message.reasoning_content and (body.tools or not deepseek):
            reader.add_output(f"reasoning:{message.reasoning_content}")
        reader.add_message(message.role, message.content or "")
        for call in message.tool_calls or ():
            reader.add_call(call.id, call.function.name, call.function.arguments)
    return Request(
        body=raw,
        prompt=reader.prompt,
        caching=reader.finish(),
        tokens=reader.prompt.end.tokens,
        user_text=reader.user_text,
        thinking=thinking,
        max_tokens=body.max_completion_tokens or body.max_tokens,
    )


def _thinks(body: Body) -> bool:
    effort = body.reasoning_effort or (body.reasoning or {}).get("effort")
    if effort == "none" or body.thinking.get("type") == "disabled":
        return False
    asked = effort or body.reasoning or body.thinking or body.chat_template_kwargs.get("enable_thinking")
    return bool(asked) or models.is_deepseek(body.model)


def _check_settings(body: Body, version: models.Version | None, thinking: bool) -> None:
    if body.stream_options and not body.stream:
        raise Refusal("'stream_options' is only allowed when 'stream' is enabled.", param="stream_options")
    options = body.prompt_cache_options
    if options and (options.prewarm or options.comparison_response_id or options.ttl != "30m"):
        raise Refusal("Chat Completions takes only `mode` and a `ttl` of 30m.", param="prompt_cache_options")
    # A name with a vendor in front belongs to a gateway, which translates to Responses.
    direct = "/" not in body.model
    if direct and version and version >= NO_TOOLS_WITH_REASONING_FROM and body.tools and thinking:
        raise Refusal(
            f"Function tools with reasoning_effort are not supported for {body.model}. Use /v1/responses.",
            param="reasoning_effort",
        )


def _check_signatures(messages: list[Message]) -> None:
    """Require a signature on the first tool call of each reply since the user's last message."""
    for message in takewhile(lambda message: message.role != "user", reversed(messages)):
        if message.tool_calls and not message.tool_calls[0].extra_content:
            raise Refusal("Function call is missing a thought_signature in functionCall parts.")


def _check_message(message: Message, index: int) -> None:
    if message.content is None and not message.tool_calls:
        raise Refusal("Invalid 'content': expected a string, got null.", param=f"messages[{index}].content")
    for part in message.content if isinstance(message.content, list) else ():
        if part.type not in PARTS:
            raise Refusal(f"Invalid value: '{part.type}'.", param=f"messages[{index}].content")
    for call in message.tool_calls or ():
        if not is_json(call.function.arguments):
            raise Refusal(
                f"The arguments of tool call '{call.id}' are not valid JSON.",
                param=f"messages[{index}].tool_calls",
            )
