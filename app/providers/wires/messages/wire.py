"""Anthropic's Messages format: requests."""

from collections.abc import Callable
from typing import Any

import msgspec

from app.providers.models import Traits
from app.providers.wires.base import Wire, elements_of, mark, member, merge, object_schema, unsupported
from app.providers.wires.messages.reader import THINKING, MessagesReader
from app.providers.wires.reader import Json, Reader
from app.values.base import dumps
from app.values.calls import CallOptions, Request
from app.values.messages import Entry, Image, Message, Part, Role, Text, Tool, ToolCall, ToolResult
from app.values.prefix import Choices, RequestSettings

_VERSION = "2026-10-21"
_SAMPLING_VERSION = "2023-06-01"
"""The last version that takes `temperature`, `top_p` and `top_k`."""
_EFFORTS = ("low", "medium", "high", "xhigh", "max")


class _Stored(msgspec.Struct):
    role: str
    content: list[msgspec.Raw]


class _Block(msgspec.Struct):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: msgspec.Raw = msgspec.Raw(b"{}")


class MessagesWire(Wire):
    name = "anthropic"
    json_mode = False
    path = "/v1/messages"
    _per_call = frozenset({"max_tokens", "temperature", "top_p", "stop_sequences", "diagnostics"})

    def decode(self, entry: Entry) -> Message:
        if entry.role is Role.ASSISTANT:
            blocks = [block for block, _ in _blocks(entry.fragment)]
            text = "".join(block.text for block in blocks if block.type == "text")
            calls = (ToolCall(b.id, b.name, bytes(b.input).decode()) for b in blocks if b.type == "tool_use")
            return Message(entry.role, (Text(text),) if text else (), tuple(calls))
        content = elements_of(entry.fragment)[0]["content"]
        parts = (_part(block) for block in content if block["type"] != "tool_result")
        results = (
            ToolResult(block["tool_use_id"], block["content"], block.get("is_error", False))
            for block in content
            if block["type"] == "tool_result"
        )
        return Message(entry.role, tuple(parts), results=tuple(results))

    def reader(self, taken: Callable[[str], bool]) -> Reader:
        return MessagesReader(taken)

    def _elements(self, message: Message) -> list[Json]:
        content: list[Json] = [
            {"type": "tool_result", "tool_use_id": result.id, "content": result.content}
            | ({"is_error": True} if result.is_error else {})
            for result in message.results
        ]
        content += map(_block, message.parts)
        content += (
            {"type": "tool_use", "id": c.id, "name": c.name, "input": msgspec.Raw(c.arguments.strip())}
            for c in message.calls
        )
        return [{"role": "user" if message.role is Role.TOOL else message.role, "content": content}]

    def _strip(self, fragment: bytes) -> bytes | None:
        if b'thinking"' not in fragment:
            return None
        blocks = _blocks(fragment)
        kept = [raw for block, raw in blocks if block.type not in THINKING]
        return None if len(kept) == len(blocks) else dumps(_Stored("assistant", kept))

    def _tool(self, tool: Tool) -> Json:
        rendered: Json = {"name": tool.name}
        if tool.description:
            rendered["description"] = tool.description
        return rendered | {"input_schema": object_schema(tool)} | ({"strict": True} if tool.strict else {})

    def _system(self, blocks: list[str], settings: RequestSettings) -> list[Json]:
        return [{"type": "text", "text": block} for block in blocks]

    def _opening(self, request: Request, marker: bytes) -> list[bytes]:
        if not request.system:
            return [b',"messages":[']
        blocks = b",".join([mark(block, marker, 1) for block in request.system])
        return [b',"system":[', blocks, b'],"messages":[']

    def _headers(self, fields: Json) -> dict[str, str]:
        samples = not fields.keys().isdisjoint(("temperature", "top_p", "top_k"))
        return {"anthropic-version": _SAMPLING_VERSION if samples else _VERSION}

    def _choose(self, fields: Json, choices: Choices, traits: Traits, cache_key: str) -> None:
        if choices.tool_choice is not None:
            fields["tool_choice"] = _tool_choice(choices.tool_choice, traits)
        chosen = member(fields, "tool_choice", "type") or "auto"
        if choices.parallel_tool_calls is False and chosen != "none":
            merge(fields, "tool_choice", type=chosen, disable_parallel_tool_use=True)

        if choices.response_format and choices.response_format.get("type") != "text":
            schema = member(choices.response_format, "json_schema", "schema")
            if not isinstance(schema, dict):
                raise unsupported("response_format", "Anthropic needs a `json_schema` with a `schema`")
            merge(fields, "output_config", format={"type": "json_schema", "schema": schema})

        effort = "low" if choices.reasoning_effort == "minimal" else choices.reasoning_effort
        if effort == "none":
            fields["thinking"] = {"type": "disabled"}
        elif effort in _EFFORTS:
            merge(fields, "output_config", effort=effort)
        elif effort is not None:
            raise unsupported("reasoning_effort", f"Anthropic takes none, {', '.join(_EFFORTS)}")

    def _call(self, settings: RequestSettings, fields: Json, options: CallOptions, limit: int) -> Json:
        sampling = options.sampling
        limit = sampling.max_output_tokens or fields.get("max_tokens") or limit
        budget = member(fields, "thinking", "budget_tokens") or 0
        if options.ping:
            forced = member(fields, "tool_choice", "type") in ("any", "tool")
            limit = 1 if budget or forced or member(fields, "output_config", "format") else 0
        call: Json = {
            "max_tokens": limit if limit > budget else limit + budget,
            "stop_sequences": [stop for stop in sampling.stop if stop.strip()] or None,
        }
        thinks = member(fields, "thinking", "type") not in (None, "disabled")
        if settings.headers.get("anthropic-version", _VERSION) < _VERSION and not thinks:
            # Claude's temperatures end at 1, and it takes only one of the two.
            if sampling.temperature is not None:
                call["temperature"] = min(sampling.temperature, 1)
            elif "temperature" not in fields:
                call["top_p"] = sampling.top_p
        if options.diagnose:
            call["diagnostics"] = {"previous_message_id": options.previous_response_id}
        return call


def _tool_choice(choice: str | dict[str, Any], traits: Traits) -> Json:
    if choice in ("auto", "none"):
        return {"type": choice}
    name = member(choice, "function", "name")
    if choice != "required" and not isinstance(name, str):
        raise unsupported("tool_choice", "Anthropic takes auto, none, required or one named function")
    if not traits.forced_tools:
        raise unsupported("tool_choice", "the model cannot be forced to call a tool")
    return {"type": "any"} if name is None else {"type": "tool", "name": name}


def _blocks(fragment: bytes) -> list[tuple[_Block, msgspec.Raw]]:
    content = msgspec.json.decode(fragment, type=_Stored).content
    return [(msgspec.json.decode(raw, type=_Block), raw) for raw in content]


def _block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.url[:5].lower() != "data:":
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    header, _, data = part.url[5:].partition(",")
    media_type = header.partition(";")[0].lower().replace("image/jpg", "image/jpeg")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _part(block: Json) -> Part:
    if block["type"] == "text":
        return Text(block["text"])
    source = block["source"]
    return Image(source.get("url") or f"data:{source['media_type']};base64,{source['data']}")
