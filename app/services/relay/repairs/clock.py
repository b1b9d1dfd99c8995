"""Moves the system prompt's lines that hold a time of day to the end of the request."""

from typing import Any

from msgspec import Raw

from app.providers import Traits
from app.providers.wires.messages.reader import THINKING
from app.services.relay.body import Body
from app.services.relay.items import MARKERS, Item, Items, parsed, parsed_by_block
from app.services.relay.outline import leading
from app.services.relay.repairs.markers import as_blocks, mark_end
from app.values.base import dumps
from app.values.clock import split_clock


def can_move(body: Body, traits: Traits, last: Item | None) -> bool:
    """Not where the moved lines would pile up, follow a begun reply, or be bound into signed reasoning."""
    if last is None or last.role == "assistant" or body.stateful:
        return False
    return not (traits.binds_reasoning and body.text("thinking", "type") not in (None, "disabled"))


def take(body: Body, traits: Traits, items: Items) -> tuple[Body, str]:
    """The body without those lines, and the lines."""
    known = items.of(body.history)
    opening, lines = leading(known), list[str]()
    if opening == len(known) or not can_move(body, traits, known[-1]):
        return body, ""

    prompt = body.system + body.history[:opening]
    found = items.without_clock(list(zip(prompt, items.of(prompt), strict=True)))
    if not any(found):
        return body, ""
    parts = [parsed(raw) if has_clock else raw for raw, has_clock in zip(prompt, found, strict=True)]

    def stripped(parts: list[Any]) -> list[Raw]:
        return [Raw(dumps(part)) for part in _parts_without_clock(parts, lines)]

    system = stripped(parts[: len(body.system)])
    history = stripped(parts[len(body.system) :]) + body.history[opening:]
    if not lines:
        return body, ""
    if traits.binds_reasoning and body.protocol == "messages":
        history = list(map(_without_thinking, history))
    return body.replace(system=system if body.system else body.system, history=history), "\n".join(lines)


def append(body: Body, lines: str, traits: Traits) -> Body:
    """The lines follow every marker, so the next request, which lacks them, finds all that was cached."""
    history, fields = list(body.history), dict(body.fields)
    if isinstance(automatic := body.value("cache_control"), dict):  # it would mark the clock itself
        del fields["cache_control"]
        mark_end(history, len(history), automatic)
    *earlier, last = history
    message = parsed_by_block(last)
    # A GPT model writes its cache at the end of the last user message, so the clock has to follow that.
    apart = traits.system_messages and body.protocol != "messages"
    # Claude refuses a user message after a system message, so there the clock joins that message.
    joined = ("user", "system") if body.protocol == "messages" else ("user",)
    if apart or not isinstance(message, dict) or message.get("role") not in joined:
        role = "user" if not apart else "developer" if body.protocol == "responses" else "system"
        ending = [last, Raw(dumps({"role": role, "content": lines}))]
    elif body.protocol == "chat" and isinstance(text := message.get("content"), str):
        ending = [Raw(dumps(message | {"content": f"{text}\n\n{lines}"}))]
    else:
        kind = "input_text" if body.protocol == "responses" else "text"
        blocks = [*as_blocks(message.get("content"), kind), {"type": kind, "text": lines}]
        ending = [Raw(dumps(message | {"content": blocks}))]
    return body.replace(fields=fields, history=earlier + ending)


def _without_clock(value: Any, taken: list[str]) -> Any:
    """A string, block or message without its clock; None if no text is left of it."""
    if isinstance(value, str):
        rest, lines = split_clock(value)
        taken += lines
        return rest if rest.strip() else None
    if isinstance(value, list):
        return _parts_without_clock(value, taken) or None
    key = next((key for key in ("content", "text") if isinstance(value, dict) and key in value), None)
    if key is None:
        return value
    return None if (rest := _without_clock(value[key], taken)) is None else value | {key: rest}


def _parts_without_clock(parts: list[Any], taken: list[str]) -> list[Any]:
    """A block that held only the clock leaves its marker to the one before, which it also covered."""
    kept: list[Any] = []
    for part in parts:
        if (rest := _without_clock(part, taken)) is not None:
            kept.append(rest)
        elif kept and isinstance(part, dict) and (marker := {k: part[k] for k in MARKERS if part.get(k)}):
            before = parsed(kept[-1]) if isinstance(kept[-1], Raw) else kept[-1]
            if isinstance(before, dict) and not any(map(before.get, marker)):
                kept[-1] = before | marker
    return kept


def _without_thinking(raw: Raw) -> Raw:
    """Signed thinking is bound to the time that preceded it, which this request no longer holds."""
    message = parsed(raw) if b'"signature"' in (data := bytes(raw)) or b'_thinking"' in data else None
    if not isinstance(message, dict):
        return raw
    blocks = as_blocks(message.get("content"))
    kept = [block for block in blocks if not (isinstance(block, dict) and block.get("type") in THINKING)]
    return Raw(dumps(message | {"content": kept})) if 0 < len(kept) < len(blocks) else raw
