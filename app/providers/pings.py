"""Says how little output a ping can ask for, and what the provider could run for it. Pure functions."""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache, partial
from typing import Any

from app.providers.hosts.host import WireName
from app.providers.hosts.known import host_for
from app.providers.models import Traits
from app.values.base import loads
from app.values.json_access import as_array, as_object, member
from app.values.prefix import RequestSettings

MIN_OUTPUT_TOKENS = 16
"""The lowest limit that OpenAI takes in Responses, and from a reasoning model in Chat Completions."""

Fields = Callable[..., Any]
"""Gives a request's member by its name, or what lies at a path inside it."""

_CLIENT_TOOLS = (
    *("function", "custom", "apply_patch", "local_shell", "computer"),
    *("bash_2", "browser_toolset_", "memory_2", "text_editor_2", "wait_2"),
)
"""How the type of a tool that the client runs begins. An unknown type counts as the provider's."""
_ACTING_FIELDS = ("container", "mcp_servers", "web_search_options", "search_parameters", "enable_search")


class ServerTools(IntEnum):
    """When the provider would run a tool of its own for a request."""

    NEVER = 0
    IF_CALLED = 1
    """Only if the model writes a call. An output limit holds for each pass, so it does not bound these."""
    ALWAYS = 2
    """Before the model writes anything, as when it connects to an MCP server or searches first."""


def output_limit(wire: WireName, fields: Fields, traits: Traits) -> int:
    """Return the lowest output limit that the server takes for this request.

    A thinking budget is part of the cache's key, so it stays, and the limit has to be above it. Only Claude
    is sure to take zero: vLLM and SGLang refuse it.
    """
    if wire == "responses":
        return MIN_OUTPUT_TOKENS
    if wire == "chat":
        return (MIN_OUTPUT_TOKENS if traits.encrypts_reasoning else 1) + _count(
            fields("reasoning", "max_tokens")
        )
    budget = _count(fields("thinking", "budget_tokens"))
    forced = fields("tool_choice", "type") in ("any", "tool") or fields("output_config", "format")
    return budget + 1 if budget or forced or not (traits.reports_writes and traits.takes_no_output) else 0


def most_output(wire: WireName, fields: Fields, traits: Traits, tools: ServerTools) -> int | None:
    """Return the most output that a ping can buy, or None if the provider could run a tool for it."""
    most = 0 if wire == "responses" and traits.markers else output_limit(wire, fields, traits)
    searches = any(member(plugin, "id") == "web" for plugin in as_array(fields("plugins")))
    if searches or str(fields("model")).endswith(":online") or tools is ServerTools.ALWAYS:
        return None
    if any(fields(name) not in (None, False, []) for name in _ACTING_FIELDS):
        return None
    may_call = most > 0 and "none" not in (fields("tool_choice"), fields("tool_choice", "type"))
    return None if tools and may_call else most


def most_output_under(settings: RequestSettings, traits: Traits) -> int | None:
    """Return `most_output` for a stored session, whose tools are never the provider's."""
    return _most_stored_output(host_for(settings.kind).wire, settings.model, settings.fields, traits)


@lru_cache(maxsize=256)
def _most_stored_output(wire: WireName, model: str, fields: str, traits: Traits) -> int | None:
    return most_output(wire, partial(member, loads(fields) | {"model": model}), traits, ServerTools.NEVER)


def ping_output_tokens(most: int | None, reply_tokens: int | None) -> int | None:
    """Return the output that a ping buys: the request's own reply once more, up to the ping's limit."""
    return most if most is None or reply_tokens is None else min(most, reply_tokens)


def as_tool(definition: Any) -> ServerTools:
    """Say when the provider would run the tool that has this definition."""
    tool = as_object(definition)
    kind = str(tool.get("type") or "custom")
    if kind.startswith("mcp"):
        return ServerTools.ALWAYS
    if kind == "namespace":
        return added_by(tool)
    is_local = kind == "shell" and member(tool, "environment", "type") in (None, "local")
    is_clients = is_local or kind.startswith(_CLIENT_TOOLS) or tool.get("execution") == "client"
    return ServerTools.NEVER if is_clients else ServerTools.IF_CALLED


def added_by(message: Any) -> ServerTools:
    """Say when the provider would run the tools that an entry of the history defines."""
    listed = member(message, "tools")
    changes = [*as_array(member(listed, "add")), *as_array(member(listed, "replace"))]
    if member(message, "role") == "system":
        changes += [member(block, "tool") for block in as_array(message.get("content"))]
    definitions = [*as_array(listed), *(member(change, "definition") for change in changes)]
    return max(map(as_tool, definitions), default=ServerTools.NEVER)


def _count(value: object) -> int:
    return value if isinstance(value, int) and 0 < value < 2**31 else 0
