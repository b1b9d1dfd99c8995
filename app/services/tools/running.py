"""Runs a round's server calls, and hands their results over as they come."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from app.services.conversation.conversations import Conversation
from app.services.tools import rounds
from app.services.tools.not_run import NotRun
from app.services.tools.toolsets import Toolsets, ToolUse
from app.values.base import loads, replace_lone_surrogates
from app.values.messages import Content, ToolCall, ToolResult
from app.values.sessions import OpenCall

logger = logging.getLogger(__name__)

_STOPPED = "The turn was stopped while this call ran: its outcome is unknown."


class RunningCalls:
    """A round's calls as tasks, which start when the event loop next runs and check their permission then."""

    def __init__(
        self,
        toolsets: Toolsets,
        conversation: Conversation,
        calls: Sequence[ToolCall],
        turn_id: str,
        most_chars: int,
    ) -> None:
        self._toolsets = toolsets
        self._conversation = conversation
        self._turn_id = turn_id
        self._most_chars = most_chars
        self._in_order = asyncio.Lock()
        self._started: set[str] = set()
        self._tasks = {asyncio.create_task(self._answered(call)): call for call in calls}

    @property
    def pending(self) -> bool:
        return bool(self._tasks)

    async def wait(self) -> None:
        """Wait until `take` has a result to give."""
        await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)

    def take(self) -> list[OpenCall]:
        """Return the calls that have ended since the last time, with their results."""
        done = [task for task in self._tasks if task.done()]
        for task in done:
            del self._tasks[task]
        return [task.result() for task in done]

    def stop(self) -> list[OpenCall]:
        """Return all the remaining calls. Those still running are cancelled, with a result that says so."""
        answers = self.take()
        for task, call in self._tasks.items():
            task.cancel()
            answers.append(
                OpenCall(call, result=ToolResult(call.id, _STOPPED, is_error=True))
                if call.id in self._started
                else rounds.refused(call, rounds.not_run("the turn was stopped first."))
            )
        self._tasks.clear()
        return answers

    async def _answered(self, call: ToolCall) -> OpenCall:
        traces = self._toolsets.traces
        with traces.tool(call.name):
            try:
                content, is_error = await self._call(call)
            except Exception as error:
                logger.warning("tool %s failed: %s", call.name, type(error).__name__)
                content, is_error = "The tool failed: its outcome is unknown.", True
            if is_error:
                traces.tool_failed()
        if isinstance(content, NotRun):
            return rounds.refused(call, str(content))
        return OpenCall(call, result=_within(ToolResult(call.id, content, is_error), self._most_chars))

    async def _call(self, call: ToolCall) -> tuple[Content, bool]:
        conversation = self._conversation
        tool = rounds.pinned_tools(conversation).get(call.name)  # it may have gone while the call waited
        if tool is None or (toolset := self._toolsets.permitted(conversation).get(tool.source)) is None:
            return NotRun(rounds.unavailable(call)), True
        name = tool.served_as or tool.name
        order: AbstractAsyncContextManager[None] = nullcontext() if toolset.parallel else self._in_order
        async with order:
            listed = await toolset.tools(conversation, 0)
            if listed is not None and all(offered.name != name for offered in listed):
                return NotRun(rounds.unavailable(call)), True
            self._started.add(call.id)
            return await toolset.call(
                ToolUse(conversation, self._turn_id, name, loads(call.arguments or "{}"))
            )


def _within(result: ToolResult, most: int) -> ToolResult:
    """Cut the result to at most `most` characters, in all its pieces of text together."""

    def cap(text: str) -> str:
        nonlocal most
        shown, most = rounds.capped(text, most), max(most - len(text), 0)
        return replace_lone_surrogates(shown)

    return result.with_text(cap)
