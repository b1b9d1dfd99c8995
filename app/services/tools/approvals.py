"""Calls that wait for a person's decision before the service runs them.

A decision is stored before its call runs, and a decided call never waits again. So it runs at most once.
"""

from collections.abc import Sequence

from app.services.conversation.conversations import Conversation
from app.services.tools.rounds import check_ids, not_run, refused
from app.services.tools.toolsets import Toolsets
from app.values.messages import ToolCall
from app.values.sessions import OpenCall, State
from app.values.turns import Decision


async def held(toolsets: Toolsets, conversation: Conversation, *, may_ask: bool) -> list[OpenCall]:
    """Mark the new round's read-only calls. Those that need approval wait, or fail unless `may_ask`."""

    async def hold(opened: OpenCall) -> OpenCall:
        if not opened.runs_now:
            return opened
        caution = await toolsets.caution(conversation, opened.call.name)
        if not caution.needs_approval:
            return opened.replace(harmless=caution.read_only)
        if may_ask:
            return opened.replace(approval="pending")
        return refused(opened.call, not_run("it needs a person's approval, which cannot be asked for here."))

    return [await hold(opened) for opened in conversation.state.round]


def may_be_stale(conversation: Conversation) -> bool:
    """Return whether a page could still offer for approval a call whose id is no longer in the log."""
    servers = conversation.current_version.config.mcp.values()
    return conversation.state.generation != 0 and any(server.approve for server in servers)


def check(state: State, decisions: Sequence[Decision]) -> None:
    """Refuse decisions that do not match the waiting calls. One may be repeated while its round is open."""
    asked = {opened.call.id: opened.approval for opened in state.round if opened.approval}
    waiting = [call.id for call in state.approvals]
    changed = [each.id for each in decisions if asked.get(each.id) not in (None, "pending", each.verdict)]
    advice = "Send one decision for each waiting call." if waiting else "No call is waiting."
    check_ids("approvals", [each.id for each in decisions], asked, waiting, advice, decided=changed)


def decided(state: State, decisions: Sequence[Decision]) -> tuple[tuple[OpenCall, ...], list[ToolCall]]:
    """Return the round with the decisions applied, and the calls to run now."""
    by_id = {decision.id: decision for decision in decisions}

    def decide(opened: OpenCall) -> OpenCall:
        decision = by_id[opened.call.id]
        if not decision.approved:
            reason = f" Their reason: {decision.reason}" if decision.reason else ""
            opened = refused(opened.call, not_run(f"the person who was asked denied it.{reason}"))
        return opened.replace(approval=decision.verdict, reason=decision.reason)

    calls = tuple(decide(opened) if opened.approval == "pending" else opened for opened in state.round)
    return calls, [call for call in state.approvals if by_id[call.id].approved]


def withdrawn(state: State) -> State:
    """Refuse the waiting calls of a fork, rewind or import, where approving could run one a second time."""
    why = "This call waited for approval in another branch of the conversation. It may have run there."
    calls = (refused(opened.call, why) if opened.approval == "pending" else opened for opened in state.round)
    return state.replace(round=tuple(calls))
