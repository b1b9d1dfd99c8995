"""Computes the tools that a session's prefix should hold, whatever asked for the update."""

import asyncio
from collections.abc import Sequence

from app.services.conversation.conversations import Conversation
from app.services.tools.toolsets import Toolsets
from app.values.base import Value
from app.values.messages import CLIENT, SKILL_VIEW, Tool

DISCOVERY_SECONDS = 30
"""How long a session's first prompt waits for the tools of an MCP server that is still starting."""
MAX_NAME_LENGTH = 64


class ToolChanges(Value):
    added: list[str]
    removed: list[str]
    changed: list[str]


async def current_tools(toolsets: Toolsets, conversation: Conversation, wait: float) -> tuple[Tool, ...]:
    """Return every source's tools, sorted by name. An unchanged tool keeps its pinned key order."""
    pinned = conversation.tools
    permitted = toolsets.permitted(conversation)
    listings = await asyncio.gather(*(toolset.tools(conversation, wait) for toolset in permitted.values()))

    served: list[Tool] = []
    for source, listed in zip(permitted, listings, strict=True):
        if listed is None:  # a server that is down drops nothing
            listed = tuple(_as_served(tool) for tool in pinned if tool.source == source)
        served += [tool.replace(source=source) for tool in listed]

    # A name stays with the client, which cannot know another, and otherwise with the source that has it.
    holders = {(tool.source, tool.name) for tool in pinned if tool.served_as is None}
    served.sort(key=lambda tool: (tool.source, tool.name) not in holders)
    by_name = {name: tool.replace(source=CLIENT) for name, tool in conversation.client_tools.items()}
    for tool in served:
        if tool.name in by_name:
            tool = tool.replace(name=_free_name(tool, by_name), served_as=tool.name)
        by_name[tool.name] = tool

    before = {tool.name: tool for tool in pinned}
    return tuple(before[name] if before.get(name) == tool else tool for name, tool in sorted(by_name.items()))


async def with_skill_view(
    toolsets: Toolsets, conversation: Conversation, tools: tuple[Tool, ...]
) -> tuple[Tool, ...]:
    """Add the tool that loads skills, for a prompt that may list them. The other tools stay as they are."""
    if any(tool.source == SKILL_VIEW for tool in tools):
        return tools
    viewers = (tool for tool in await current_tools(toolsets, conversation, 0) if tool.source == SKILL_VIEW)
    by_name = {tool.name: tool for tool in (*viewers, *tools)}
    return tuple(by_name[name] for name in sorted(by_name))


def changes(before: Sequence[Tool], after: Sequence[Tool]) -> ToolChanges:
    old, new = ({tool.name: tool for tool in tools} for tools in (before, after))
    return ToolChanges(
        added=[name for name in new if name not in old],
        removed=[name for name in old if name not in new],
        changed=[name for name in new if name in old and new[name] != old[name]],
    )


def _as_served(tool: Tool) -> Tool:
    return tool.replace(name=tool.served_as or tool.name, served_as=None)


def _free_name(tool: Tool, taken: dict[str, Tool]) -> str:
    source = "".join(c if c.isascii() and c.isalnum() else "_" for c in tool.source)
    name = stem = f"{source}_{tool.name}"[:MAX_NAME_LENGTH]
    number = 1
    while name in taken:
        number += 1
        name = f"{stem[: MAX_NAME_LENGTH - 5]}_{number}"
    return name
