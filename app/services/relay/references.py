"""Finds what a request or a reply names: things that the provider stores, and further models. Pure."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from app.values.base import Value, parse_json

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


class Names(Value, gc=False):
    ids: tuple[str, ...] = ()
    """Of things that the provider would have to look up."""
    labels: tuple[str, ...] = ()
    """Ids of items that come with their content."""
    models: tuple[str, ...] = ()


def forgivingly(raw: Raw) -> Any:
    """As the most lenient provider would read it, so that a stray byte hides nothing from a check."""
    try:
        return parse_json(bytes(raw), forgiving=True)[0]
    except ValueError:
        return None


def in_slice(value: Any) -> Names | None:
    """What a tool or a message names, if anything."""
    if not isinstance(value, dict):
        return None
    ids, labels, models = list[str](), list[str](), list[str]()
    if isinstance(own := value.get("id"), str):
        whole = value.get("type") != "item_reference" and any(map(value.get, _OWN_CONTENT))
        (labels if whole else ids).append(own)
    for part in _parts(value):
        ids += _ids(part)
        is_tool = "role" not in part and not str(part.get("type", "_call")).endswith("_call")
        if is_tool and isinstance(model := part.get("model"), str):
            models.append(model)
    return Names(tuple(ids), tuple(labels), tuple(models)) if ids or labels or models else None


def ids_in(value: Any) -> list[str]:
    """The ids in the members of a request."""
    return [found for part in _parts(value) for found in _ids(part)]


def given_in(document: Any) -> tuple[list[str], list[str]]:
    """From a reply or one of its events: the ids of the reply and its items, and those of other things."""
    if not isinstance(document, dict):
        return [], []
    inner = document.get("response") or document.get("message")
    reply = inner if isinstance(inner, dict) else document
    output = reply.get("output")
    items = [reply, document.get("item"), *(output if isinstance(output, list) else ())]
    own = [item["id"] for item in items if isinstance(item, dict) and isinstance(item.get("id"), str)]
    # A reply repeats the request's tools and prompt, and cites files that the operator may have given to all.
    made = {key: member for key, member in reply.items() if key not in ("tools", "prompt")}
    parts = (part for part in _parts(made) if part.get("type") != "file_citation")
    return own, [found for part in parts for found in _ids(part)]


def _parts(value: Any) -> Iterator[dict[str, Any]]:
    waiting = [value]
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += part
        elif isinstance(part, Raw):
            waiting.append(forgivingly(part))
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
