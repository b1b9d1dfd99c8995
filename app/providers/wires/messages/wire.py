"""Writes requests in Anthropic's Messages format."""

from collections.abc import Callable
from functools import partial
from typing import Any

from app.providers.models import Traits, known_traits
from app.providers.pings import output_limit
from app.providers.wires.base import Wire, marked_system, merge, object_schema, unsupported, without
from app.providers.wires.messages import content
from app.providers.wires.messages.reader import MessagesReader
from app.providers.wires.messages.updates import BETAS, MessagesUpdates
from app.providers.wires.reader import Json, Reader
from app.values.base import dumps
from app.values.calls import CallOptions, Request
from app.values.json_access import member
from app.values.messages import Entry, Message, Reasoning, Role, Tool
from app.values.prefix import Choices, RequestSettings

_VERSION = "2026-10-21"
_SAMPLING_VERSION = "2023-06-01"
"""The last version that takes `temperature`, `top_p` and `top_k`."""
_ONE_TURN = b',"clear_at":"next_user_message"}'
_BETAS = {_ONE_TURN: "mid-conversation-system-clear-at-2026-08-21"}
"""The beta that a request must ask for if its history holds these bytes."""
_EFFORTS = ("low", "medium", "high", "xhigh", "max")


class MessagesWire(Wire):
    name = content.WIRE
    json_mode = False
    updates = MessagesUpdates()
    path = "/v1/messages"
    _in_base_url = ""
    _no_tool = {"type": "none"}
    _format_path = ("output_config", "format")
    _per_call = frozenset({"max_tokens", "temperature", "top_p", "stop_sequences", "diagnostics"})

    def decode(self, entry: Entry) -> Message:
        blocks = content.raw_blocks(entry.fragment)
        return Message(entry.role, tuple(content.decoded(raw, entry.role) for raw in blocks))

    def reader(self, taken: Callable[[str], bool]) -> Reader:
        return MessagesReader(self._unusable(taken))

    def for_one_turn(self, entry: Entry) -> Entry:
        return entry.replace(fragment=entry.fragment[:-1] + _ONE_TURN) if entry.role is Role.SYSTEM else entry

    def lasts_one_turn(self, entry: Entry) -> bool:
        return entry.role is Role.SYSTEM and entry.fragment.endswith(_ONE_TURN)

    def headers(self, request: Request) -> dict[str, str]:
        headers = request.settings.headers
        betas = [beta for sign, beta in _BETAS.items() if sign in request.trailing or sign in request.history]
        betas += [BETAS[kind] for kind in request.settings.appends]
        if not betas:
            return headers
        return headers | {"anthropic-beta": ",".join(filter(None, (headers.get("anthropic-beta"), *betas)))}

    def _elements(self, message: Message) -> list[Json]:
        role = "user" if message.role is Role.TOOL else message.role
        return [{"role": role, "content": [content.encoded(block, self._host) for block in message.blocks]}]

    def _strip(self, fragment: bytes) -> bytes | None:
        if b'thinking"' not in fragment:
            return None
        blocks = content.raw_blocks(fragment)
        kept = [raw for raw in blocks if not isinstance(content.decoded(raw, Role.ASSISTANT), Reasoning)]
        return None if len(kept) == len(blocks) else dumps({"role": "assistant", "content": kept})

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
        blocks = b",".join(marked_system(request, marker, 1))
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
            _think_least(fields, traits)
        elif effort in _EFFORTS:
            merge(fields, "output_config", effort=effort)
        elif effort is not None:
            raise unsupported("reasoning_effort", f"Anthropic takes none, {', '.join(_EFFORTS)}")
        if not traits.takes_effort and member(fields, "output_config", "effort"):
            # The effort may be meant for another model, whose fallback or reviewer this one is.
            rest = without(fields.pop("output_config"), "effort")
            fields |= {"output_config": rest} if rest else {}

    def _call(self, settings: RequestSettings, fields: Json, options: CallOptions, limit: int) -> Json:
        sampling = options.sampling
        limit = sampling.max_output_tokens or fields.get("max_tokens") or limit
        budget = member(fields, "thinking", "budget_tokens") or 0
        if options.ping:
            traits = known_traits(settings.kind, settings.known_as)
            limit = output_limit("anthropic", partial(member, fields), traits)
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
        if options.diagnose and not self._host.cloud:
            call["diagnostics"] = {"previous_message_id": options.previous_response_id}
        return call


def _think_least(fields: Json, traits: Traits) -> None:
    if traits.least_reasoning == "low":  # it always thinks
        merge(fields, "output_config", effort="low")
        return
    fields["thinking"] = {"type": "disabled" if traits.least_reasoning == "none" else "between_tools"}
    if member(fields, "output_config", "effort") in ("xhigh", "max"):  # refused with thinking off
        merge(fields, "output_config", effort="high")


def _tool_choice(choice: str | dict[str, Any], traits: Traits) -> Json:
    if choice in ("auto", "none"):
        return {"type": choice}
    name = member(choice, "function", "name")
    if choice != "required" and not isinstance(name, str):
        raise unsupported("tool_choice", "Anthropic takes auto, none, required or one named function")
    if not traits.forced_tools:
        raise unsupported("tool_choice", "the model cannot be forced to call a tool")
    return {"type": "any"} if name is None else {"type": "tool", "name": name}
