"""The sources of server tools, and which of them a conversation may use."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from app.errors import Invalid
from app.services.conversation.conversations import Conversation
from app.services.runtime.traces import Traces
from app.services.tools.mcp.catalog import Caution
from app.services.tools.mcp.pool import McpPool
from app.values.base import Value
from app.values.messages import SKILL_VIEW, Content, Tool
from app.values.profile import McpConfig, ProfileConfig, Version


class ToolUse(Value):
    conversation: Conversation
    turn_id: str
    name: str
    arguments: dict[str, Any]


class Toolset(Protocol):
    parallel: bool
    """Whether several of a round's calls may run at once. If not, they run in call order."""

    async def tools(self, conversation: Conversation, wait: float) -> tuple[Tool, ...] | None:
        """Return the tools that it offers, or None if they are not known within `wait` seconds."""

    async def call(self, use: ToolUse) -> tuple[Content, bool]:
        """Run a tool. Returns the result, and whether it is an error."""


class _McpServer:
    parallel = True

    def __init__(self, pool: McpPool, profile: str, name: str, config: McpConfig) -> None:
        self._pool = pool
        self._server = (profile, name, config)

    async def tools(self, conversation: Conversation, wait: float) -> tuple[Tool, ...] | None:
        return await self._pool.tools(*self._server, wait)

    async def call(self, use: ToolUse) -> tuple[Content, bool]:
        session = use.conversation.session
        known = {"tenant": session.tenant, "user": session.user, "session": session.id}
        identity = {name: value for name, value in known.items() if value is not None}
        meta = identity if self._server[2].send_identity else None
        return await self._pool.call(*self._server, use.name, use.arguments, meta)


class Toolsets:
    def __init__(self, pool: McpPool, traces: Traces) -> None:
        self.pool = pool
        self.traces = traces
        self.named: dict[str, Toolset] = {}
        """Built-in and plugin toolsets, which a profile turns on by name."""
        self.always_on: dict[str, Toolset] = {}
        """Toolsets that decide for themselves what they offer a conversation."""

    def warm_up(self, versions: Sequence[Version]) -> None:
        """Start the MCP servers that these versions enable, without waiting for them."""
        for version in versions:
            for name, server in version.config.mcp.items():
                if name in version.config.toolsets:
                    self.pool.start(version.profile, name, server)

    async def caution(self, conversation: Conversation, name: str) -> Caution:
        """Return whether a pinned tool is read-only or needs approval, by the profile as it stands now."""
        tool = next(tool for tool in conversation.tools if tool.name == name)
        config = conversation.current_version.config.mcp.get(tool.source)
        if config is None or tool.source not in enabled(conversation):
            return Caution(read_only=tool.source == SKILL_VIEW)
        profile = conversation.session.profile
        return await self.pool.caution(profile, tool.source, config, tool.served_as or name)

    def permitted(self, conversation: Conversation) -> dict[str, Toolset]:
        """Return the toolsets that the conversation may use. The first to offer a tool name keeps it."""
        servers, names = conversation.current_version.config.mcp, enabled(conversation)
        found = self.always_on | {name: self.named[name] for name in names if name in self.named}
        for name in names:
            if name in servers:
                found[name] = _McpServer(self.pool, conversation.session.profile, name, servers[name])
        return found


def enabled(conversation: Conversation) -> list[str]:
    """Return the names of the toolsets that both the profile, as it stands now, and the session allow."""
    chosen = conversation.setup.toolsets
    return sorted(
        name for name in conversation.current_version.config.toolsets if chosen is None or name in chosen
    )


def check_offered(config: ProfileConfig, names: Iterable[str] | None) -> None:
    if unknown := [name for name in names or () if name not in config.toolsets]:
        offered = ", ".join(config.toolsets) or "none"
        raise Invalid(
            "unknown_toolset", f"toolsets: this profile does not offer {unknown}. It offers: {offered}."
        )
