"""The base of the three wire formats.

A request joins the stored history without parsing it, and cache markers are inserted by offset.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import msgspec

from app.errors import Invalid
from app.providers.hosts.host import Host
from app.providers.models import CLAUDE_LIFETIME, Traits
from app.providers.names import base_model
from app.providers.wires.reader import Json, Reader, present
from app.providers.wires.repair import mend_strings, portable_call, portable_id
from app.providers.wires.schemas import adapted_tool
from app.providers.wires.strict_schemas import Unenforceable, enforceable
from app.providers.wires.updates import Updates
from app.values.base import dumps, replace_lone_surrogates
from app.values.calls import CallOptions, Reply, Request, Stop
from app.values.json_access import member
from app.values.messages import (
    BLANK,
    IMAGE_TOKENS,
    Attachment,
    Block,
    Entry,
    Message,
    Opaque,
    Part,
    Role,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    estimate_tokens,
)
from app.values.prefix import REVISION, Appended, Choices, Pin, Prefix, RequestSettings
from app.values.profile import ProviderConfig

_MARKABLE = b"}]}"
"""The ending of a message whose last member is a list of parts. A marker goes just before these bytes."""
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_FOREIGN = "[Content that only another provider can read, left out.]"


class Wire(ABC):
    name: ClassVar[str]
    path: ClassVar[str]
    """The path of a model call at the vendor's own API."""
    _in_base_url: ClassVar[str] = "/v1"
    """The start of the vendor's paths that a base URL already includes, as in the vendor's SDK."""
    json_mode: ClassVar[bool] = True
    """Whether the format can ask for JSON without a schema."""
    takes: ClassVar[frozenset[str]] = frozenset()
    """The further Chat Completions fields that this format accepts. They shape only the reply."""
    updates: ClassVar[Updates | None] = None
    """How the format changes tools and effort in the middle of a conversation, if it can."""
    _long_marker: ClassVar[str] = '"cache_control":{"type":"ephemeral","ttl":"1h"}'
    _has_names: ClassVar[bool] = False
    _history_key: ClassVar[bytes] = b"messages"
    _no_tool: ClassVar[str | Json] = "none"
    _format_path: ClassVar[tuple[str, ...]]
    """The path of the body's field that sets the format of the reply."""
    _reserved: ClassVar[frozenset[str]] = frozenset()
    """Fields that a profile's `extra` may not set in this format, beyond those that it never may."""
    _per_call: ClassVar[frozenset[str]]
    """Body fields that may differ between calls, and so come after the history."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @cached_property
    def markable(self) -> Self:
        """This format, with each message written so that it can carry a cache marker."""
        return type(self)(self._host.replace(chat=self._host.chat.replace(text_as_parts=True)))

    @cached_property
    def signing(self) -> Self:
        """This format, with a Gemini signature on each tool call that it writes."""
        return type(self)(self._host.replace(chat=self._host.chat.replace(signs_calls=True)))

    @cached_property
    def linking(self) -> Self:
        """This format, for a host that fetches a document from its link."""
        return type(self)(self._host.replace(fetches_documents=True))

    def encode(self, message: Message) -> Entry:
        if message.name and not (self._has_names and _NAME.fullmatch(message.name)):
            signature = (Text(f"(Sent by {message.name}.)"),) if message.role is Role.USER else ()
            message = Message(message.role, message.blocks + signature)
        message = _acceptable(message, self._host)
        fragment = dumps(self._elements(message))[1:-1]
        attached = [len(attachment.url) for attachment in message.attachments]
        tokens = estimate_tokens(max(len(fragment) - sum(attached), 0)) + IMAGE_TOKENS * len(attached)
        return Entry(message.role, fragment, tokens)

    @abstractmethod
    def decode(self, entry: Entry) -> Message:
        """Return the message that an entry holds. Content that only this format has comes as `Opaque`."""

    def without_reasoning(self, entry: Entry) -> Entry:
        fragment = self._strip(entry.fragment) if entry.role is Role.ASSISTANT else None
        return entry if fragment is None else Entry(entry.role, fragment, estimate_tokens(len(fragment)))

    def signed(self, entry: Entry) -> Entry:
        """Return another model's entry with the signatures that this wire's model needs, and no others."""
        return entry

    def for_one_turn(self, entry: Entry) -> Entry:
        """Mark a system message so that the provider hides it after its turn, if the format can."""
        return entry

    def placeholder(self, entries: Sequence[Entry], traits: Traits) -> bytes:
        """Return what must follow the entries in a request with no input, since it needs a last question."""
        if entries and entries[-1].role is not Role.ASSISTANT:
            return b""
        return self.encode(Message.of(Role.USER, ".")).fragment

    def lasts_one_turn(self, entry: Entry) -> bool:
        return False

    def relative_path(self, path: str) -> str:
        """Return the part of one of the vendors' paths that follows a base URL."""
        return path.removeprefix(self._in_base_url)

    def headers(self, request: Request) -> dict[str, str]:
        return request.settings.headers

    def pin(self, tools: Sequence[Tool], settings: RequestSettings | None = None) -> Pin:
        """Render the tools, with their schemas adapted to the model of `settings`."""
        if not tools:
            return Pin()
        rendered = [
            self._tool(adapted_tool(tool, settings, self._host.vendor) if settings else tool)
            for tool in tools
        ]
        return Pin(tuple(tools), dumps(mend_strings(rendered)).decode())

    def settings(
        self,
        provider: ProviderConfig,
        model: str,
        traits: Traits,
        choices: Choices,
        cache_key: str,
        has_tools: bool,
        appends: tuple[Appended, ...] = (),
    ) -> RequestSettings:
        """Render the settings that a session's requests share.

        `appends` names the settings that the profile prefers to change by appending an update to the log.
        """
        marker = self._marker(traits) if traits.markers else ""
        for key in provider.extra:
            # A top-level `cache_control` would be a fifth breakpoint.
            if key in self._reserved or (key == "cache_control" and marker):
                raise Invalid("invalid_extra", f"The profile's provider.extra may not set {key!r}.")
        fields = dict(provider.extra)
        if not has_tools:
            choices = choices.replace(tool_choice=None, parallel_tool_calls=None)
            fields = {k: v for k, v in fields.items() if k not in ("tool_choice", "parallel_tool_calls")}
        for key, value in choices.extra.items():
            self._add(fields, key, value)
        appends = self._possible_updates(appends, fields, has_tools) if traits.takes_updates else ()
        if "effort" in appends:
            choices = choices.replace(reasoning_effort=None)
        if traits.limits_schemas:
            choices = self._with_enforceable_format(choices)
        self._choose(fields, choices, traits, cache_key)
        headers = self._headers(fields) | {name.lower(): value for name, value in provider.headers.items()}
        rendered = dumps(mend_strings(fields)).decode()
        base, static_marker = base_model(provider, model), self._long_marker * bool(traits.static_lifetime)
        return RequestSettings(
            provider.kind, model, rendered, headers, marker, base, REVISION, appends, static_marker
        )

    def for_plain_text(self, settings: RequestSettings) -> RequestSettings:
        """Return the settings without any demand for a tool call or JSON, or the same object if none."""
        fields = msgspec.json.decode(settings.fields, type=Json)
        freed = fields
        if (member(fields, "tool_choice", "type") or fields.get("tool_choice")) not in (None, "auto", "none"):
            freed = freed | {"tool_choice": self._no_tool}
        if member(fields, *self._format_path) not in (None, {"type": "text"}):
            freed = without(freed, *self._format_path)
        return settings if freed is fields else settings.replace(fields=dumps(freed).decode())

    def assemble(self, prefix: Prefix, entries: Sequence[Entry], previous: int) -> Request:
        """Join a prefix and a log into a request, and choose where its cache markers go.

        `previous` is how many entries the last committed request had. Its end is marked again, because
        a provider looks back only some 20 blocks from a breakpoint.
        """
        settings = prefix.settings
        history = b",".join([entry.fragment for entry in entries])
        blocks = [
            replace_lone_surrogates(block) for block in (prefix.static, prefix.session) if block.strip()
        ]
        return Request(
            settings,
            prefix.pin.rendered.encode(),
            tuple(map(dumps, self._system(blocks, settings))),
            history,
            _breakpoints(entries, previous, len(history)) if settings.marker else (),
        )

    def body(self, request: Request, options: CallOptions, max_output_tokens: int = 4096) -> bytes:
        """Return the bytes to send. `max_output_tokens` applies if neither the call nor `extra` sets one."""
        settings = request.settings
        extra = options.sampling.extra
        per_call = self._per_call.union(extra) if extra else self._per_call
        head, fields, defaults = split_fields(settings.model, settings.fields, per_call)
        marker = b"," + settings.marker.encode() if settings.marker and options.markers else b""
        pieces: list[bytes | memoryview] = [head]
        if request.tools:
            pieces += b',"tools":', request.tools
        pieces += self._opening(request, marker)
        history, start = memoryview(request.history), 0
        for end in request.breakpoints if marker else ():
            pieces += history[start : end - len(_MARKABLE)], marker
            start = end - len(_MARKABLE)
        tail = defaults | extra | present(self._call(settings, fields, options, max_output_tokens))
        if options.stream and not options.ping:
            tail["stream"] = True
        else:
            tail.pop("stream_options", None)
        pieces += history[start:], request.trailing and b"," * bool(history) + request.trailing
        pieces += b"],", dumps(tail)[1:]
        return b"".join(pieces)

    @abstractmethod
    def reader(self, taken: Callable[[str], bool]) -> Reader: ...

    def stop(
        self, reply: Reply, settings: RequestSettings, options: CallOptions, max_output_tokens: int
    ) -> Stop:
        """Return why the reply ended. A format whose servers do not always say overrides this."""
        return reply.stop

    def _unusable(self, taken: Callable[[str], bool]) -> Callable[[str], bool]:
        """Return a test of whether a call's id must be replaced, being in use or refused by the host."""
        return lambda call_id: not self._host.call_ids.fullmatch(call_id) or taken(call_id)

    def _opening(self, request: Request, marker: bytes) -> list[bytes]:
        """Return the body's pieces from the system prompt up to the first entry."""
        blocks = marked_system(request, marker, len(_MARKABLE))
        more = [b""] if request.history or request.trailing else []
        return [b',"', self._history_key, b'":[', b",".join([*blocks, *more])]

    def _marker(self, traits: Traits) -> str:
        is_long = (traits.lifetime or 0) > CLAUDE_LIFETIME
        return self._long_marker if is_long else '"cache_control":{"type":"ephemeral"}'

    def _possible_updates(
        self, wanted: tuple[Appended, ...], fields: Json, has_tools: bool
    ) -> tuple[Appended, ...]:
        """Return those of the wanted kinds of update that these settings allow.

        The effort must be stated, so that an update can return to it. A first tool always costs a miss.
        """
        if self.updates is None:
            return ()
        possible = {"effort": self.updates.usual_effort(fields) is not None, "tools": has_tools}
        return tuple(kind for kind in wanted if possible[kind])

    def _with_enforceable_format(self, choices: Choices) -> Choices:
        asked = choices.response_format or {}
        if not isinstance(schema := member(asked, "json_schema", "schema"), dict):
            return choices
        try:
            rewritten = asked["json_schema"] | {"schema": enforceable(schema)}
        except Unenforceable as problem:
            if self._host.vendor is None:  # a gateway may have a way of its own
                return choices
            raise unsupported("response_format", f"Claude cannot follow a schema that {problem}") from None
        return choices.replace(response_format=asked | {"json_schema": rewritten})

    def _add(self, fields: Json, key: str, value: Any) -> None:
        """Put a client's own field among the profile's."""
        both_tables = isinstance(value, dict) and isinstance(fields.get(key), dict)
        fields[key] = fields[key] | value if both_tables else value

    def _headers(self, fields: Json) -> dict[str, str]:
        return {}

    @abstractmethod
    def _elements(self, message: Message) -> list[Json]: ...

    @abstractmethod
    def _strip(self, fragment: bytes) -> bytes | None:
        """Return an assistant's fragment without its reasoning, or None if it has none."""

    @abstractmethod
    def _tool(self, tool: Tool) -> Json: ...

    @abstractmethod
    def _system(self, blocks: list[str], settings: RequestSettings) -> list[Json]: ...

    @abstractmethod
    def _choose(self, fields: Json, choices: Choices, traits: Traits, cache_key: str) -> None:
        """Add the client's choices and the format's own settings to the profile's fields."""

    @abstractmethod
    def _call(self, settings: RequestSettings, fields: Json, options: CallOptions, limit: int) -> Json:
        """Return the fields of this one call. Where one is None, the profile's `extra` applies."""


def marked_system(request: Request, marker: bytes, closers: int) -> list[bytes]:
    """Return the system blocks, each with its cache marker inserted before its last `closers` bytes."""
    if not marker:
        return list(request.system)
    static = b"," + request.settings.static_marker.encode() if request.settings.static_marker else marker
    return [
        b"".join((block[:-closers], marker if position else static, block[-closers:]))
        for position, block in enumerate(request.system)
    ]


def merge(fields: Json, key: str, **members: Any) -> None:
    """Set members of the object `fields[key]`, and keep the profile's others."""
    existing = fields.get(key, {})
    if not isinstance(existing, dict):
        raise Invalid("invalid_extra", f"The profile's provider.extra.{key} must be a table.")
    fields[key] = existing | members


def without(fields: Json, key: str, *deeper: str) -> Json:
    """Return a copy without the member at this path, and without any object that this leaves empty."""
    rest = without(fields[key], *deeper) if deeper else None
    return fields | {key: rest} if rest else {name: value for name, value in fields.items() if name != key}


def unsupported(choice: str, reason: str) -> Invalid:
    return Invalid("unsupported_setting", f"This `{choice}` cannot be used here: {reason}.", param=choice)


def object_schema(tool: Tool) -> Json:
    return tool.parameters if "type" in tool.parameters else {"type": "object", **tool.parameters}


def flagged(result: ToolResult) -> ToolResult:
    """Make a failed result say so in its text, for formats that have no error flag."""
    if not result.is_error or result.text.lower().startswith("error"):
        return result
    if isinstance(result.content, str):
        return result.replace(content=f"Error: {result.content}")
    return result.replace(content=(Text("Error:"), *result.content))


def is_inline(attachment: Attachment) -> bool:
    return attachment.url[:5].lower() == "data:"


def elements_of(fragment: bytes) -> list[Json]:
    return msgspec.json.decode(b"[" + fragment + b"]", type=list[Json])


def _acceptable(message: Message, host: Host) -> Message:
    """Return the message without what providers refuse: blank text, lone surrogates and misplaced blocks."""
    blocks: list[Block] = []
    for block in message.blocks:
        if isinstance(block, Part):
            if isinstance(block, Text) or message.role in (Role.USER, Role.TOOL):
                blocks += _acceptable_parts((block,))
        elif isinstance(block, ToolCall):
            blocks.append(portable_call(block, host.call_ids))
        elif isinstance(block, ToolResult):
            parts = _acceptable_parts(block.parts)
            result = ToolResult(portable_id(block.id, host.call_ids), parts, block.is_error)
            if all(isinstance(part, Text) for part in parts):
                result = result.replace(content=result.text or "(no output)")
            blocks.append(result)
        elif isinstance(block, Opaque):
            blocks.append(block if block.wire == host.wire else Text(_FOREIGN))
    return Message(message.role, tuple(blocks) or (Text(BLANK),), message.name)


def _acceptable_parts(parts: Sequence[Part]) -> tuple[Part, ...]:
    return tuple(
        Text(replace_lone_surrogates(part.text))
        if isinstance(part, Text)
        else part.replace(url=replace_lone_surrogates(part.url))
        for part in parts
        if not isinstance(part, Text) or part.text.strip()
    )


def _breakpoints(entries: Sequence[Entry], previous: int, end: int) -> tuple[int, ...]:
    """Return the offsets for cache markers: the ends of the last entry and of entry `previous - 1`.

    If one of them is a reply or cannot carry a marker, the nearest earlier entry that can is used.
    """
    found: list[int] = []
    wanted = len(entries)
    for index in range(len(entries) - 1, -1, -1):
        entry = entries[index]
        if index < wanted and entry.role is not Role.ASSISTANT and entry.fragment.endswith(_MARKABLE):
            found.insert(0, end)
            if not 0 < previous <= index:
                break
            wanted = previous
        end -= len(entry.fragment) + 1
    return tuple(found)


@lru_cache(maxsize=512)
def split_fields(model: str, fields_json: str, per_call: frozenset[str]) -> tuple[bytes, Json, Json]:
    """Return the start of a body, all its settings, and those of them that a call may override."""
    fields = msgspec.json.decode(fields_json, type=Json)
    head = {"model": replace_lone_surrogates(model)} | {
        key: value for key, value in fields.items() if key not in per_call
    }
    return dumps(head)[:-1], fields, {key: value for key, value in fields.items() if key in per_call}
