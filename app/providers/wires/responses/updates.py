"""Writes a change of tools or effort as a `configuration_update` item in OpenAI's Responses format."""

from app.providers.wires.reader import Json
from app.providers.wires.updates import Updates
from app.values.json_access import member
from app.values.messages import Entry, Role
from app.values.prefix import Update


class ResponsesUpdates(Updates):
    _starts = (b'{"type":"configuration_update"',)

    def place(self, entries: tuple[Entry, ...]) -> int:
        return max((at for at, entry in enumerate(entries) if entry.role is Role.USER), default=len(entries))

    def usual_effort(self, fields: Json) -> str | None:
        return None if member(fields, "reasoning", "mode") == "pro" else member(fields, "reasoning", "effort")

    def _encoded(self, update: Update) -> Json:
        changes = {
            "add": [{"definition": tool} for tool in update.added],
            "remove": [{"type": "function", "name": name} for name in update.removed],
        }
        item: Json = {"type": "configuration_update"}
        if update.effort:
            item["reasoning"] = {"effort": update.effort}
        if tools := {key: change for key, change in changes.items() if change}:
            item["tools"] = tools
        return item

    def _decoded(self, element: Json) -> Update:
        definitions = [entry["definition"] for entry in member(element, "tools", "add") or ()]
        return Update(
            added=tuple(tool for tool in definitions if tool["type"] == "function"),
            removed=tuple(tool["name"] for tool in member(element, "tools", "remove") or ()),
            effort=member(element, "reasoning", "effort"),
        )
