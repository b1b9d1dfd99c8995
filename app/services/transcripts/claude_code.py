"""Reads one file of Claude Code's logs, a line at a time."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from app.providers.wires.usage import messages_usage
from app.services.transcripts.logged import LoggedCall, Setup, counts, label, seconds
from app.values.calls import Usage
from app.values.json_access import as_array, as_object, member
from app.values.profile import Kind


@dataclass
class _Agent:
    """What the lines so far say about the main conversation, or about a subagent's."""

    asked: Any = None
    """The timestamp of the newest input or request."""
    prompt: str | None = None
    thinking_budget: int = 0
    compacted: bool = False
    last: LoggedCall | None = None


class ClaudeCodeLog:
    def __init__(self) -> None:
        self._agents = defaultdict[str, _Agent](_Agent)
        self._sent: dict[str | None, tuple[Any, Setup, str]] = {}

    def read(self, line: dict[str, Any]) -> LoggedCall | None:
        """Return the call that the line reports, if any. Each block of a reply reports its call again."""
        if line.get("type") == "progress":  # a subagent's line, inside its parent's
            data = as_object(line.get("data"))
            line = (
                line | as_object(data.get("message")) | {"isSidechain": True, "agentId": data.get("agentId")}
            )
        name = label(line.get("agentId")) or ("subagent" if line.get("isSidechain") else "")
        agent = self._agents[name]
        match line.get("type"):
            case "user":
                agent.asked = line.get("timestamp")
            case "api-request":
                agent.asked, agent.prompt = line.get("timestamp"), label(line.get("shapeHash"))
                budget = member(line, "params", "thinking", "budget_tokens")
                agent.thinking_budget = budget if isinstance(budget, int) else 0
            case "system" if line.get("subtype") == "compact_boundary":
                agent.compacted = True
            case "assistant":
                return _reply(line, name, agent)
            case "attachment" if member(line, "attachment", "type") == "model_call":
                return self._own_call(line, line["attachment"])
        return None

    def _own_call(self, line: dict[str, Any], call: dict[str, Any]) -> LoggedCall | None:
        """Read a call that the client made for itself, such as for a summary. It takes two lines."""
        source, own_id = label(call.get("source")), str(label(line.get("uuid")))
        if sent := as_object(call.get("sent")):
            setup = Setup(label(sent.get("model")) or "unknown", version=label(line.get("version")))
            first_run = next(iter(as_array(member(sent, "from", "runs"))), None)
            agent = (label(member(first_run, "agentId")) or "") if source == "compact" else own_id
            self._sent[source] = line.get("timestamp"), setup, _conversation(line, agent)
        elif source in self._sent and (usage := _usage(as_object(call.get("came")))):
            asked, setup, conversation = self._sent[source]
            return LoggedCall(
                own_id, own_id, conversation, Kind.ANTHROPIC, seconds(asked), setup, usage, is_side_call=True
            )
        return None


def _reply(line: dict[str, Any], name: str, agent: _Agent) -> LoggedCall | None:
    message = as_object(line.get("message"))
    if message.get("model") == "<synthetic>" or (usage := _usage(message)) is None:
        return None
    at = seconds(line.get("timestamp"))
    reply = label(message.get("id")) or label(line.get("uuid")) or str(at)
    own_id = f"{reply} {label(line.get('requestId'))}"
    awaits_tool = message.get("stop_reason") == "tool_use" or any(
        member(block, "type") == "tool_use" for block in as_array(message.get("content"))
    )
    if (last := agent.last) and last.id == own_id:
        # Only the line of a server tool's block shows that the counts are sums over several runs.
        usage = usage.replace(ends=usage.ends or last.usage.ends)
        agent.last = last.replace(usage=usage, awaits_tool=awaits_tool or last.awaits_tool)
        return agent.last
    model, version, effort = map(label, (message.get("model"), line.get("version"), line.get("effort")))
    asked, agent.asked = agent.asked, None
    agent.last = LoggedCall(
        id=own_id,
        reply=reply,
        conversation=_conversation(line, name),
        kind=Kind.ANTHROPIC,
        at=min(seconds(asked), at) if asked else at,
        setup=Setup(model or "unknown", version=version, prompt=agent.prompt, effort=effort),
        usage=usage,
        awaits_tool=awaits_tool,
        after=last.reply if last else None,
        compacted=agent.compacted,
        is_side_call=bool(name),
        may_be_copy=bool(name),
        thinking_budget=agent.thinking_budget,
    )
    agent.compacted = False
    return agent.last


def _conversation(line: dict[str, Any], agent: str) -> str:
    return f"{label(line.get('sessionId'))} {agent}"


def _usage(message: dict[str, Any]) -> Usage | None:
    """Return a reply's usage. A reply that a fork took over from before a compaction has only zeros."""
    if message.get("usage") is None:
        return None
    reported = counts(message["usage"], "cache_read_input_tokens", "cache_creation_input_tokens")
    return messages_usage(message) if any(reported) else None
