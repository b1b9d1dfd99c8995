"""Finds the ids of stored things, and further models, in a request or a reply. Pure functions."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from app.values.base import Value, parse_json
from app.values.json_access import as_array

_INSIDE = {
    *("annotations", "choices", "content", "content_block", "definition", "delta", "environment", "file"),
    *("input_image_mask", "item", "message", "output", "part", "prompt", "response", "source", "tool"),
    "tools",
}
"""The members that the protocols define. A call's arguments and a tool's schema are not among them."""
_HOLDERS = {"audio", "container", "conversation"}
_IDS = {
    *("comparison_response_id", "previous_message_id", "previous_response_id"),
    *("container_id", "file_id", "file_ids"),
}
_OWN_CONTENT = ("content", "arguments", "input", "output", "encrypted_content")


class References(Value, gc=False):
    """The ids and models that a request, or one slice of it, names."""

    ids: tuple[str, ...] = ()
    """The ids of things that the provider would have to look up."""
    inline_ids: tuple[str, ...] = ()
    """The ids of items that come with their content, so that nothing is looked up."""
    models: tuple[str, ...] = ()


def parse_leniently(raw: Raw) -> Any:
    """Parse JSON as the most lenient provider would, so that a stray byte hides nothing from a check."""
    try:
        return parse_json(bytes(raw), forgiving=True)[0]
    except ValueError:
        return None


def in_slice(value: Any) -> References | None:
    """Return what a tool or a message names, or None if it names nothing."""
    if not isinstance(value, dict):
        return None
    ids, inline_ids, models = list[str](), list[str](), list[str]()
    if isinstance(own := value.get("id"), str):
        whole = value.get("type") != "item_reference" and any(map(value.get, _OWN_CONTENT))
        (inline_ids if whole else ids).append(own)
    for part in _parts(value):
        ids += _ids(part)
        is_tool = "role" not in part and not str(part.get("type", "_call")).endswith("_call")
        if is_tool and isinstance(model := part.get("model"), str):
            models.append(model)
    return References(tuple(ids), tuple(inline_ids), tuple(models)) if ids or inline_ids or models else None


def ids_in(value: Any) -> list[str]:
    """Return the ids in the given members of a request."""
    return [found for part in _parts(value) for found in _ids(part)]


def ids_in_reply(document: Any) -> tuple[list[str], list[str]]:
    """Return the ids in a reply or an event: first those of the reply and its items, then all others."""
    if not isinstance(document, dict):
        return [], []
    inner = document.get("response") or document.get("message")
    reply = inner if isinstance(inner, dict) else document
    items = [reply, document.get("item"), *as_array(reply.get("output"))]
    own = [item["id"] for item in items if isinstance(item, dict) and isinstance(item.get("id"), str)]
    # A reply repeats the request's tools and prompt, and cites files that the operator may have given to all.
    made = {key: member for key, member in reply.items() if key not in ("tools", "prompt")}
    parts = (part for part in _parts(made) if part.get("type") != "file_citation")
    return own, [found for part in parts for found in _ids(part)]


def _parts(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the value and each object that the protocols define inside it."""
    waiting = [value]
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += part
        elif isinstance(part, Raw):
            waiting.append(parse_leniently(part))
        elif isinstance(part, dict):
            yield part
            for key, member in part.items():
                if key in _INSIDE or key in _HOLDERS:
                    waiting.append(member)
                elif key == "variables" and isinstance(member, dict):
                    waiting += member.values()


def _ids(part: dict[str, Any]) -> list[str]:
    found: list[Any] = []
    for key, member in part.items():
        if key in _IDS:
            found += member if isinstance(member, list) else [member]
        elif key in _HOLDERS:
            found.append(member.get("id") if isinstance(member, dict) else member)
    return [one for one in found if one and isinstance(one, str)] if found else found
