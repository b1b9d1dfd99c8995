"""Writes requests in OpenAI's Responses format, without using its server-side state."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from app.providers.models import GPT_LIFETIME, Traits, gpt_traits
from app.providers.pings import MIN_OUTPUT_TOKENS
from app.providers.wires.base import (
    Wire,
    elements_of,
    merge,
    object_schema,
    split_fields,
    unsupported,
)
from app.providers.wires.reader import Json, Reader
from app.providers.wires.responses import content
from app.providers.wires.responses.reader import ResponsesReader
from app.providers.wires.responses.updates import ResponsesUpdates
from app.values.base import dumps
from app.values.calls import CallOptions, Reply, Stop
from app.values.json_access import member
from app.values.messages import Entry, Message, Opaque, Part, Role, Text, Tool
from app.values.prefix import Choices, RequestSettings

_ENCRYPTED = "reasoning.encrypted_content"


class ResponsesWire(Wire):
    name = content.WIRE
    path = "/v1/responses"
    takes = frozenset({"verbosity"})
    updates = ResponsesUpdates()
    _long_marker = '"prompt_cache_breakpoint":{"mode":"explicit","ttl":"12h"}'
    _history_key = b"input"
    _reserved = frozenset({"previous_response_id", "conversation"})
    _format_path = ("text", "format")
    _per_call = frozenset(
        {"max_output_tokens", "temperature", "top_p", "prompt_cache_options", "stream_options"}
    )

    def decode(self, entry: Entry) -> Message:
        blocks = [block for item in elements_of(entry.fragment) for block in content.decoded(item)]
        return Message(entry.role, tuple(blocks))

    def reader(self, taken: Callable[[str], bool]) -> Reader:
        return ResponsesReader(self._unusable(taken))

    def placeholder(self, entries: Sequence[Entry], traits: Traits) -> bytes:
        # A model that takes markers takes `prewarm` too, for which the system prompt alone will do.
        return b"" if traits.markers else super().placeholder(entries, traits)

    def stop(
        self, reply: Reply, settings: RequestSettings, options: CallOptions, max_output_tokens: int
    ) -> Stop:
        # llama.cpp calls a reply completed even when the limit has cut it off.
        fields = split_fields(settings.model, settings.fields, self._per_call)[1]
        at_limit = reply.usage.output_tokens == _output_limit(fields, options, max_output_tokens)
        return Stop.LENGTH if at_limit and (reply.stop is Stop.END or reply.malformed) else reply.stop

    def _elements(self, message: Message) -> list[Json]:
        items = [content.output(result) for result in message.results]
        shown = [block for block in message.blocks if isinstance(block, Part | Opaque)]
        if message.role is Role.ASSISTANT:
            if message.parts:
                items.append({"type": "message", "role": "assistant", "content": message.text})
        elif shown:
            role = "developer" if message.role is Role.SYSTEM else "user"
            items.append({"type": "message", "role": role, "content": list(map(content.encoded, shown))})
        items += (
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.calls
        )
        return items

    def _strip(self, fragment: bytes) -> bytes | None:
        if b'"reasoning"' not in fragment:
            return None
        items = elements_of(fragment)
        # An id ties an item to the reasoning before it, and is refused once that is gone.
        kept = [
            {key: value for key, value in item.items() if key not in ("id", "status")}
            if item["type"] in ("message", "function_call")
            else item
            for item in items
            if item["type"] != "reasoning"
        ]
        return None if len(kept) == len(items) else dumps(kept)[1:-1]

    def _tool(self, tool: Tool) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": object_schema(tool),
            "strict": tool.strict,  # left out, it would mean true
        }

    def _system(self, blocks: list[str], settings: RequestSettings) -> list[Json]:
        # Not `instructions`: newer models render that after the input, where it is never cached.
        return [
            {"type": "message", "role": "developer", "content": [content.encoded(Text(b))]} for b in blocks
        ]

    def _marker(self, traits: Traits) -> str:
        return '"prompt_cache_breakpoint":{"mode":"explicit"}'

    def _add(self, fields: Json, key: str, value: Any) -> None:
        super()._add(fields, *(("text", {key: value}) if key == "verbosity" else (key, value)))

    def _choose(self, fields: Json, choices: Choices, traits: Traits, cache_key: str) -> None:
        fields.setdefault("store", False)
        if traits.encrypts_reasoning and _ENCRYPTED not in fields.get("include", ()):
            fields["include"] = [*fields.get("include", ()), _ENCRYPTED]
        if traits.cache_key and cache_key:
            short = cache_key if len(cache_key) <= 64 else hashlib.sha256(cache_key.encode()).hexdigest()
            fields.setdefault("prompt_cache_key", short)
        if traits.markers:
            # The implicit breakpoint would take the place of one of our four.
            merge(fields, "prompt_cache_options", mode="explicit")
        if traits.bills_writes and (traits.lifetime or 0) > GPT_LIFETIME:
            merge(fields, "prompt_cache_options", ttl="12h")
        if traits.asks_for_retention:
            fields.setdefault("prompt_cache_retention", "24h")

        if choices.tool_choice is not None:
            fields["tool_choice"] = _tool_choice(choices.tool_choice)
        if choices.parallel_tool_calls is not None:
            fields["parallel_tool_calls"] = choices.parallel_tool_calls
        if choices.response_format is not None:
            merge(fields, "text", format=_text_format(choices.response_format))
        if choices.reasoning_effort is not None:
            effort = choices.reasoning_effort
            merge(fields, "reasoning", effort=traits.least_reasoning if effort == "none" else effort)

    def _call(self, settings: RequestSettings, fields: Json, options: CallOptions, limit: int) -> Json:
        sampling, known = options.sampling, gpt_traits(settings)
        call: Json = {"max_output_tokens": _output_limit(fields, options, limit)}
        if not known.encrypts_reasoning or member(fields, "reasoning", "effort") == "none":
            call |= {"temperature": sampling.temperature, "top_p": sampling.top_p}
        if settings.marker or known.markers:
            cache = dict(fields.get("prompt_cache_options", ()))
            if options.ping:
                cache["prewarm"] = True
            if options.diagnose and options.previous_response_id:
                cache["comparison_response_id"] = options.previous_response_id
            call["prompt_cache_options"] = cache or None
        return call


def _output_limit(fields: Json, options: CallOptions, default: int) -> int:
    wanted: int = options.sampling.max_output_tokens or fields.get("max_output_tokens") or default
    return MIN_OUTPUT_TOKENS if options.ping else max(wanted, MIN_OUTPUT_TOKENS)


def _tool_choice(choice: str | dict[str, Any]) -> str | Json:
    if choice in ("auto", "none", "required"):
        return choice
    if isinstance(tools := member(choice, "allowed_tools", "tools"), list):
        mode = member(choice, "allowed_tools", "mode") or "auto"
        return {"type": "allowed_tools", "mode": mode, "tools": [_function(tool) for tool in tools]}
    return _function(choice)


def _function(reference: object) -> Json:
    name = member(reference, "function", "name")
    if not isinstance(name, str):
        raise unsupported("tool_choice", "it must be auto, none or required, or name functions")
    return {"type": "function", "name": name}


def _text_format(response_format: Json) -> Json:
    if response_format.get("type") in ("text", "json_object"):
        return {"type": response_format["type"]}
    if not isinstance(member(response_format, "json_schema", "schema"), dict):
        raise unsupported(
            "response_format", "it must be text, json_object or a `json_schema` with a `schema`"
        )
    return {"type": "json_schema", "name": "response", **response_format["json_schema"]}
