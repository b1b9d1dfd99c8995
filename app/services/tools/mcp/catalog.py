"""An MCP server's tools, under names and schemas that every provider accepts."""

import hashlib
import json
import re
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from app.services.profiles.settings import approvals_of
from app.values.base import Value, loads, replace_lone_surrogates
from app.values.messages import Tool
from app.values.profile import McpConfig

if TYPE_CHECKING:
    from mcp import types

_DESTRUCTIVE = "destructive"
_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class Caution(Value):
    """Whether a tool's calls need approval, and whether they are known to change nothing."""

    needs_approval: bool = False
    read_only: bool = False


class Catalog(Value):
    tools: tuple[Tool, ...]
    own_names: dict[str, str]
    """The server's own name for each of `tools`."""
    cautions: dict[str, Caution]
    unknown_names: tuple[str, ...]
    """The names in the config that match no tool of the server."""

    @classmethod
    def of(cls, source: str, listed: Iterable["types.Tool"], config: McpConfig) -> "Catalog":
        every = {tool.name: tool for tool in listed}
        offered = {name: tool for name, tool in every.items() if config.tools is None or name in config.tools}
        own_names = {name: name for name in offered if _VALID_NAME.fullmatch(name)}
        for name in sorted(offered.keys() - own_names.keys()):
            own_names[_alias(name, own_names)] = name
        asked = approvals_of(config)
        known = {_DESTRUCTIVE, *every, *own_names}
        if asked - known:  # a misspelt or renamed tool could be any of the others
            asked.add(_DESTRUCTIVE)
        return cls(
            tuple(_tool(name, offered[own], source) for name, own in sorted(own_names.items())),
            own_names,
            {name: _caution(name, offered[own], asked) for name, own in own_names.items()},
            tuple(sorted({*asked, *(config.tools or ())} - known)),
        )


def _caution(name: str, tool: "types.Tool", asked: Container[str]) -> Caution:
    """Classify a tool. By the protocol it is destructive unless its annotations say otherwise."""
    says_read_only = tool.annotations and tool.annotations.read_only_hint
    says_destructive = tool.annotations and tool.annotations.destructive_hint
    destructive = not says_read_only if says_destructive is None else says_destructive
    guarded = name in asked or tool.name in asked or (destructive and _DESTRUCTIVE in asked)
    return Caution(bool(guarded), read_only=bool(says_read_only) and not (destructive or guarded))


def _alias(name: str, taken: Container[str]) -> str:
    """Return a name that providers accept, for a tool whose own name they refuse."""
    # It always has a digest: a plain `a_b` for `a.b` would change its meaning once the server added `a_b`.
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
