"""Writes a change of tools or effort as a system message in Anthropic's Messages format."""

from app.providers.wires.reader import Json
from app.providers.wires.updates import Updates
from app.values.json_access import member
from app.values.messages import Entry
from app.values.prefix import Appended, Update

BETAS: dict[Appended, str] = {
    "effort": "mid-conversation-output-config-2026-07-01",
    "tools": "mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15",
}


class MessagesUpdates(Updates):
    _starts = (b'{"role":"system","output_config"', b'{"role":"system","content":[{"type":"tool_')

    def place(self, entries: tuple[Entry, ...]) -> int:
        return len(entries)

    def usual_effort(self, fields: Json) -> str | None:
        adapts = member(fields, "thinking", "type") in (None, "adaptive")
        return member(fields, "output_config", "effort") if adapts else None

    def _encoded(self, update: Update) -> Json:
        removals = [
            {"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}}
            for name in update.removed
        ]
        additions = [
            {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
            for tool in update.added
        ]
        effort = {"output_config": {"effort": update.effort}} if update.effort else {}
        return {"role": "system", **effort, "content": removals + additions}

    def _decoded(self, element: Json) -> Update:
        tools = [block["tool"] for block in element["content"]]
        definitions = [tool["definition"] for tool in tools if "definition" in tool]
        return Update(
            added=tuple(tool for tool in definitions if "type" not in tool),
            removed=tuple(tool["name"] for tool in tools if "name" in tool),
            effort=member(element, "output_config", "effort"),
        )
