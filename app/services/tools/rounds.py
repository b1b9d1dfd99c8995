"""A round: the tool calls of one reply. Every call gets exactly one result, in call order."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from app.errors import Invalid
from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import with_tags_escaped
from app.services.tools.toolsets import Toolsets, ToolUse
from app.values.base import loads, replace_lone_surrogates
from app.values.calls import Reply
from app.values.messages import CLIENT, Content, Message, Role, Tool, ToolCall, ToolResult
from app.values.sessions import OpenCall, State

logger = logging.getLogger(__name__)

UNKNOWN_OUTCOME = "No result was recorded for this call: its outcome is unknown."
_UNAPPROVED = "This call was not run: nobody has approved it."


def not_run(why: str) -> str:
    return f"This call was not run: {why}"


def capped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\n[Cut off: {len(text) - most} more characters.]"


def refused(call: ToolCall, why: str) -> OpenCall:
    return OpenCall(call, result=ToolResult(call.id, why, is_error=True))


def may_be_the_clients(conversation: Conversation, name: str) -> bool:
    """Whether the client has tools, and this is one of them or nobody's."""
    offered = conversation.setup.tools
    return bool(offered) and (any(tool.name == name for tool in offered) or name not in _pinned(conversation))


def open_round(
    conversation: Conversation, reply: Reply, *, may_run: bool, as_written: bool = False
) -> tuple[OpenCall, ...]:
    """Sort a reply's calls into the client's, the server's, and those that are answered with an error.

    With `as_written`, the client also gets the calls that are misnamed or malformed.
    """
    pinned = _pinned(conversation)
    offered = {tool.name for tool in conversation.setup.tools}

    def opened(call: ToolCall) -> OpenCall:
        tool = pinned.get(call.name)
        if as_written and may_be_the_clients(conversation, call.name):
            return OpenCall(reply.as_written.get(call.id, call), for_client=True)
        if call.id in reply.malformed:
            return refused(call, not_run(reply.malformed[call.id]))
        if tool is None or (tool.source == CLIENT and call.name not in offered):
            return refused(call, _unavailable(call))
        if tool.source == CLIENT:
            return OpenCall(call, for_client=True)
        return OpenCall(call) if may_run else refused(call, not_run("the turn reached its limit of steps."))

    return tuple(map(opened, reply.calls))


def check_results(state: State, results: Sequence[ToolResult]) -> None:
    awaited = dict.fromkeys(call.id for call in state.awaited)
    given = Counter(result.id for result in results)
    faults = {
        "unknown": [call_id for call_id in given if call_id not in awaited],
        "missing": [call_id for call_id in awaited if call_id not in given],
        "repeated": [call_id for call_id, count in given.items() if count > 1],
    }
    if any(faults.values()):
        listed = "; ".join(f"{fault}: {', '.join(ids)}" for fault, ids in faults.items() if ids)
        advice = "Send one result for each open call." if awaited else "No call is open."
        raise Invalid("wrong_tool_results", f"tool_results has the wrong ids ({listed}). {advice}", **faults)


def closing_results(state: State, given: Sequence[ToolResult] = ()) -> tuple[ToolResult, ...]:
    by_id = {result.id: result for result in given}
    return tuple(
        opened.result
        or by_id.get(opened.call.id)
        or ToolResult(
            opened.call.id, _UNAPPROVED if opened.approval == "pending" else UNKNOWN_OUTCOME, is_error=True
        )
        for opened in state.round
    )


def unshown_results(state: State, given: Sequence[ToolResult] = ()) -> tuple[ToolResult, ...]:
    """The results that close the open round and are not in the transcript yet."""
    results = zip(state.round, closing_results(state, given), strict=True)
    return tuple(result for opened, result in results if not opened.shown)


def closing_messages(state: State, given: Sequence[ToolResult] = ()) -> list[Message]:
    """What has to follow the log before anything else can: the open round's results, if there is one."""
    results = closing_results(state, given)
    return [with_tags_escaped(Message(Role.TOOL, results))] if results else []


def with_result(calls: Sequence[OpenCall], result: ToolResult) -> tuple[OpenCall, ...]:
    return tuple(opened.replace(result=result) if opened.call.id == result.id else opened for opened in calls)


async def run_round(
    toolsets: Toolsets, conversation: Conversation, calls: Sequence[ToolCall], turn_id: str, most_chars: int
) -> AsyncGenerator[ToolResult, None]:
    """Run the server's calls, yielding each result as it comes. Permission is checked now, at the call."""
    pinned, permitted = _pinned(conversation), toolsets.permitted(conversation)
    in_order = asyncio.Lock()

    async def answer(call: ToolCall) -> tuple[Content, bool]:
        tool = pinned.get(call.name)  # it may have gone while the call waited for approval
        if tool is None or (toolset := permitted.get(tool.source)) is None:
            return _unavailable(call), True
        name = tool.served_as or tool.name
        turn: AbstractAsyncContextManager[None] = nullcontext() if toolset.parallel else in_order
        async with turn:
            listed = await toolset.tools(conversation, 0)
            if listed is not None and all(offered.name != name for offered in listed):
                return _unavailable(call), True
            return await toolset.call(ToolUse(conversation, turn_id, name, loads(call.arguments or "{}")))

    async def result_of(call: ToolCall) -> ToolResult:
        with toolsets.traces.tool(call.name):
            try:
                content, is_error = await answer(call)
            except Exception as error:
                logger.warning("tool %s failed: %s", call.name, type(error).__name__)
                content, is_error = "The tool failed: its outcome is unknown.", True
            if is_error:
                toolsets.traces.tool_failed()
        return _within(ToolResult(call.id, content, is_error), most_chars)

    tasks = [asyncio.create_task(result_of(call)) for call in calls]
    try:
        for finished in asyncio.as_completed(tasks):
            yield await finished
    finally:
        for task in tasks:
            task.cancel()


def _within(result: ToolResult, most: int) -> ToolResult:
    """With at most that many characters in all its pieces of text together."""

    def cap(text: str) -> str:
        nonlocal most
        shown, most = capped(text, most), max(most - len(text), 0)
        return replace_lone_surrogates(shown)

    return result.with_text(cap)


def _pinned(conversation: Conversation) -> dict[str, Tool]:
    return {tool.name: tool for tool in conversation.pinned.pin.tools}


def _unavailable(call: ToolCall) -> str:
    return not_run(f"the tool {call.name} is not available.")
