"""An MCP server's tools, under names and schemas that every provider accepts."""

import hashlib
import json
import re
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from app.values.base import Value, loads, replace_lone_surrogates
from app.values.messages import Tool
from app.values.profile import McpConfig

if TYPE_CHECKING:
    from mcp import types

_DESTRUCTIVE = "destructive"
_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class Catalog(Value):
    tools: tuple[Tool, ...]
    own_names: dict[str, str]
    """What the server calls each of `tools`."""
    guarded: frozenset[str]
    """Those of `tools` that need approval."""

    @classmethod
    def of(cls, source: str, listed: Iterable["types.Tool"], config: McpConfig) -> "Catalog":
        offered = {tool.name: tool for tool in listed if config.tools is None or tool.name in config.tools}
        own_names = {name: name for name in offered if _VALID_NAME.fullmatch(name)}
        for name in sorted(offered.keys() - own_names.keys()):
            own_names[_alias(name, own_names)] = name
        asked = _to_approve(config)
        return cls(
            tuple(_tool(name, offered[own], source) for name, own in sorted(own_names.items())),
            own_names,
            frozenset(
                name
                for name, own in own_names.items()
                if own in asked or name in asked or (_DESTRUCTIVE in asked and _is_destructive(offered[own]))
            ),
        )

    def unknown_names(self, config: McpConfig) -> list[str]:
        """Those in the config that match no tool. A misspelt one in `approve` guards nothing."""
        named = {*(config.tools or ()), *_to_approve(config)}
        return sorted(named - {_DESTRUCTIVE, *self.own_names, *self.own_names.values()})


def _to_approve(config: McpConfig) -> tuple[str, ...]:
    return (config.approve,) if isinstance(config.approve, str) else config.approve


def _is_destructive(tool: "types.Tool") -> bool:
    """By the protocol, a tool that says that it writes is destructive unless it also says that it is not."""
    if (hints := tool.annotations) is None:
        return False
    return hints.read_only_hint is False if hints.destructive_hint is None else hints.destructive_hint


def _alias(name: str, taken: Container[str]) -> str:
    """Always with a digest: a plain `a_b` for `a.b` would change its meaning once the server added `a_b`."""
    stem = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:55]
    digest = hashlib.sha256(replace_lone_surrogates(name).encode())
    while (alias := f"{stem}_{digest.hexdigest()[:8]}") in taken:
        digest.update(b"+")
    return alias


def _tool(name: str, tool: "types.Tool", source: str) -> Tool:
    finite = json.loads(json.dumps(tool.input_schema), parse_constant=lambda _: None)
    schema = loads(json.dumps(finite))
    schema.setdefault("type", "object")
    schema.setdefault("properties", {})  # OpenAI refuses an object schema without it
    return Tool(name, replace_lone_surrogates(tool.description or ""), schema, source)
