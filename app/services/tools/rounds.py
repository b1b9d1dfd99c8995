"""A round: the tool calls of one reply. Every call gets exactly one result, in call order."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Sequence

from app.errors import Invalid
from app.services.conversation.conversations import Conversation
from app.services.conversation.messages import transcript_of_result, with_tags_escaped
from app.values.calls import Reply
from app.values.messages import CLIENT, Message, Role, Tool, ToolCall, ToolResult
from app.values.sessions import (
    Approval,
    OpenCall,
    RunBy,
    State,
    TranscriptCall,
    TranscriptMessage,
    TranscriptRow,
)

UNKNOWN_OUTCOME = "No result was recorded for this call: its outcome is unknown."
_UNAPPROVED = "This call was not run: nobody has approved it."
_NO_CALL = ToolCall("", "", "")


def not_run(why: str) -> str:
    return f"This call was not run: {why}"


def capped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\n[Cut off: {len(text) - most} more characters.]"


def refused(call: ToolCall, why: str) -> OpenCall:
    return OpenCall(call, result=ToolResult(call.id, why, is_error=True), harmless=True)


def run_by(name: str, offered: Collection[str], pinned: dict[str, Tool], *, as_written: bool) -> RunBy:
    """Return who answers a call of this name. With `as_written`, a client with tools gets unknown ones."""
    tool = pinned.get(name)
    if as_written:
        return "client" if name in offered or (offered and tool is None) else "server"
    return "client" if name in offered and tool and tool.source == CLIENT else "server"


def open_round(
    conversation: Conversation, reply: Reply, *, may_run: bool, as_written: bool = False
) -> tuple[OpenCall, ...]:
    """Sort a reply's calls into the client's, the server's, and those that are answered with an error.

    With `as_written`, the client also gets the calls that are misnamed or malformed.
    """
    if not reply.calls:
        return ()
    offered, pinned = conversation.client_tools, pinned_tools(conversation)

    def opened(call: ToolCall) -> OpenCall:
        for_client = run_by(call.name, offered, pinned, as_written=as_written) == "client"
        if call.id in reply.malformed and not (for_client and as_written):
            return refused(call, not_run(reply.malformed[call.id]))
        if for_client:
            return OpenCall(reply.as_written.get(call.id, call), for_client=True)
        if (tool := pinned.get(call.name)) is None or tool.source == CLIENT:
            return refused(call, unavailable(call))
        return OpenCall(call) if may_run else refused(call, not_run("the turn reached its limit of steps."))

    return tuple(map(opened, reply.calls))


def transcript_calls(reply: Reply, calls: Sequence[OpenCall]) -> tuple[TranscriptCall, ...]:
    """Return the reply's calls as the transcript keeps them. `calls` is their round."""

    def recorded(call: ToolCall, opened: OpenCall) -> TranscriptCall:
        others: RunBy = "nobody" if call.id in reply.malformed else "server"
        return TranscriptCall(call.id, call.name, call.arguments, "client" if opened.for_client else others)

    return tuple(map(recorded, reply.calls, calls))


def check_results(state: State, results: Sequence[ToolResult]) -> None:
    awaited = dict.fromkeys(call.id for call in state.awaited)
    advice = "Send one result for each open call." if awaited else "No call is open."
    check_ids("tool_results", [result.id for result in results], awaited, awaited, advice)


def check_ids(
    field: str, ids: list[str], known: Container[str], needed: Iterable[str], advice: str, **more: list[str]
) -> None:
    """Refuse a field whose call ids are unknown, missing or repeated, or that has `more` faults."""
    given = Counter(ids)
    faults = {
        "unknown": [call_id for call_id in given if call_id not in known],
        "missing": [call_id for call_id in needed if call_id not in given],
        "repeated": [call_id for call_id, count in given.items() if count > 1],
        **more,
    }
    if any(faults.values()):
        listed = "; ".join(f"{fault}: {', '.join(wrong)}" for fault, wrong in faults.items() if wrong)
        raise Invalid(f"wrong_{field}", f"{field} has the wrong ids ({listed}). {advice}", **faults)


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


def closing_lines(state: State, given: Sequence[ToolResult] = ()) -> list[TranscriptMessage]:
    """Return the transcript's lines for the open round's results that it does not have yet."""
    results = zip(state.round, closing_results(state, given), strict=True)
    return [_line(opened, result) for opened, result in results if not opened.shown]


def showing(calls: Sequence[OpenCall]) -> tuple[tuple[OpenCall, ...], list[TranscriptMessage]]:
    """Return the round with its results marked as shown, and the transcript's lines that show them."""
    lines = [_line(opened, opened.result) for opened in calls if opened.result and not opened.shown]
    return tuple(opened.replace(shown=True) if opened.result else opened for opened in calls), lines


def _line(opened: OpenCall, result: ToolResult) -> TranscriptMessage:
    decided = opened.approval in ("approved", "denied")
    return transcript_of_result(result).replace(
        effect=None if opened.for_client else opened.effect,
        approval=Approval(opened.approval == "approved", opened.reason) if decided else None,
    )


def closing_messages(state: State, given: Sequence[ToolResult] = ()) -> list[Message]:
    """Return the open round's results as a message, which has to follow the log before anything else."""
    results = closing_results(state, given)
    return [with_tags_escaped(Message(Role.TOOL, results))] if results else []


def with_answers(calls: Sequence[OpenCall], answers: Sequence[OpenCall]) -> tuple[OpenCall, ...]:
    """Return the round with the results of `answers`, each of which stands for one of its calls."""
    by_id = {answer.call.id: answer for answer in answers}
    return tuple(
        opened.replace(result=answer.result, harmless=opened.harmless or answer.harmless)
        if (answer := by_id.get(opened.call.id))
        else opened
        for opened in calls
    )


def effects_in(
    rows: Sequence[TranscriptRow], state: State, server_tools: Container[str] = ()
) -> Iterator[tuple[int, ToolCall, str]]:
    """Yield each call that may have changed something, with the index and the text of its result.

    `state` is the one after `rows`. A call whose result they lack, as after a crash, counts at the last
    index. A result that an earlier release stored has no `effect`, and counts if `server_tools` has its tool.
    """
    calls: dict[str | None, ToolCall] = {}
    for index, row in enumerate(rows):
        calls |= {call.id: call for call in row.message.tool_calls}
        effect, call = row.message.effect, calls.get(row.message.tool_call_id, _NO_CALL)
        if effect or (effect is None and call.name in server_tools):
            yield index, call, row.message.text
    for opened in state.round:
        if opened.effect and not opened.shown:
            yield len(rows) - 1, opened.call, UNKNOWN_OUTCOME


def pinned_tools(conversation: Conversation) -> dict[str, Tool]:
    return {tool.name: tool for tool in conversation.tools}


def unavailable(call: ToolCall) -> str:
    return not_run(f"the tool {call.name} is not available.")
