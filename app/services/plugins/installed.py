"""Joins the installed plugins' hooks to the service's own."""

import asyncio
import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.metadata import EntryPoint
from typing import Any, TypeVar

from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.learning import Learning
from app.services.learning.authors import Author
from app.services.plugins import results
from app.services.plugins.plugin import Plugin
from app.services.plugins.spec import EntryChange, MemoryWrite, SessionInfo
from app.services.prompt import Section
from app.services.tools.toolsets import ToolUse
from app.values.learning import MemoryChange, Owner
from app.values.messages import CLIENT, Tool
from app.values.sessions import Session

logger = logging.getLogger(__name__)
T = TypeVar("T")


def _info(session: Session) -> SessionInfo:
    return SessionInfo(
        session.id, session.tenant, session.profile, session.user, copy.deepcopy(session.metadata)
    )


class _PluginTools:
    parallel = False

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin

    async def tools(self, conversation: Conversation, wait: float) -> tuple[Tool, ...] | None:
        """List the plugin's tools. If it fails, return None, so that sessions keep their pinned tools."""
        if "list_tools" not in self._plugin.hooks:
            return () if self._plugin.loaded else None
        return await self._plugin.call("list_tools", results.tools, session=_info(conversation.session))

    async def call(self, use: ToolUse) -> tuple[str, bool]:
        if "call_tool" not in self._plugin.hooks:
            return f"This call was not run: the tool {use.name} is not available.", True
        session = _info(use.conversation.session)
        text = await self._plugin.call(
            "call_tool", results.tool_result, session=session, name=use.name, arguments=use.arguments
        )
        return ("The tool failed: its outcome is unknown.", True) if text is None else (text, False)


class Installed:
    def __init__(self, core: Core, learning: Learning, entry_points: Iterable[EntryPoint]) -> None:
        self._plugins: list[Plugin] = []
        # In name order, so that every replica builds the same prompt.
        for entry_point in sorted(entry_points, key=lambda found: (found.name, found.value)):
            if entry_point.name in (CLIENT, *core.toolsets.named, *core.toolsets.always_on):
                logger.error("plugin %s was not loaded: its name is taken", entry_point.name)
                continue
            plugin = Plugin(entry_point, core.settings.plugin_timeout)
            self._plugins.append(plugin)
            core.toolsets.named[plugin.name] = _PluginTools(plugin)

        core.hooks.session_started.append(partial(self._tell, "on_session_start"))
        core.hooks.session_ended.append(partial(self._tell, "on_session_end"))
        core.hooks.sections.append(self._sections)
        core.hooks.context.append(self._context)
        learning.memories.mirrors.append(self._mirror)
        core.background.append(self._close_at_shutdown)

    async def _ask(self, hook: str, check: Callable[[Any], T], **arguments: Any) -> list[T]:
        """Call a hook of all plugins at once, so that together they take one timeout at most."""
        calls = [plugin.call(hook, check, **arguments) for plugin in self._plugins if hook in plugin.hooks]
        return [answer for answer in await asyncio.gather(*calls) if answer is not None]

    async def _tell(self, hook: str, session: Session) -> None:
        await self._ask(hook, results.ignored, session=_info(session))

    async def _sections(self, conversation: Conversation) -> list[Section]:
        answers = await self._ask("prompt_sections", results.sections, session=_info(conversation.session))
        return [section for sections in answers for section in sections]

    async def _context(self, conversation: Conversation, text: str) -> dict[str, object]:
        answers = await self._ask(
            "turn_context", results.facts, session=_info(conversation.session), text=text
        )
        return {name: value for facts in answers for name, value in facts.items()}

    async def _mirror(self, owner: Owner, author: Author, changes: Sequence[MemoryChange]) -> None:
        entries = tuple(EntryChange(c.target, c.action, c.old, c.new) for c in changes)
        write = MemoryWrite(owner.tenant, owner.profile, owner.user, author.session_id, author.name, entries)
        await self._ask("on_memory_write", results.ignored, write=write)

    async def _close_at_shutdown(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            for plugin in self._plugins:
                plugin.close()
