"""Puts together what a Chat Completions stream sends in pieces."""

from typing import Any

from app.providers.wires.reader import Json, text_of
from app.values.json_access import as_array


class PartialCall:
    def __init__(self, number: int) -> None:
        self.number = number
        self.members: Json = {}
        self.name = ""
        self.arguments: list[str] = []
        self.begun = False

    def whole(self) -> Json:
        return self.members | {"function": {"name": self.name, "arguments": "".join(self.arguments)}}


def thinking_parts(content: object) -> list[Json]:
    """Return the parts of the content in which Mistral puts its reasoning, and which it wants back."""
    return [part for part in as_array(content) if part.get("type") == "thinking"]


def thinking_of(parts: list[Json]) -> str:
    return "".join([text_of(part.get("thinking")) for part in parts])


def joined_thinking(parts: list[Json]) -> Json:
    members = {key: value for part in parts for key, value in part.items() if value is not None}
    thinking = [{"type": "text", "text": thinking_of(parts)}]
    return {"type": "thinking"} | dict(sorted((members | {"thinking": thinking}).items()))


def merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return old + new if isinstance(old, list) and isinstance(new, list) else new


def extend_details(details: list[Json], pieces: list[Json]) -> None:
    """Join OpenRouter's streamed pieces of reasoning into `details`, as a signature covers their sum."""
    for piece in pieces:
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        last = details[-1] if details else {}
        same = (last.get("type"), last.get("index")) == (piece.get("type"), piece.get("index"))
        if key and same and not (last.get("signature") and piece.get(key)):
            text = (last.get(key) or "") + (piece.get(key) or "")
            last |= {name: value for name, value in piece.items() if value not in (None, "")} | {key: text}
        else:
            details.append(piece)
