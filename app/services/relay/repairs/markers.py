"""Adds cache markers where the model caches nothing without them."""

from app.providers import Traits, host_for
from app.providers.models import CLAUDE_LIFETIME
from app.providers.wires.messages.reader import THINKING
from app.services.model_calls.targets import Target
from app.services.relay.body import Body
from app.services.relay.items import ItemCache, Json, Slice, parsed, parsed_by_block


def are_needed(body: Body, target: Target) -> bool:
    """Whether the model caches nothing without markers. GPT models take some, but do not need them."""
    relayed_to_claude = body.protocol == "chat" and host_for(target.provider.kind).wire == "chat"
    return target.traits.markers and (body.protocol == "messages" or relayed_to_claude)


def are_missing(body: Body, target: Target) -> bool:
    """Whether markers are needed and the client sent none."""
    if not are_needed(body, target) or body.value("cache_control") is not None:
        return False
    return all(part.item.marker is None for part in body.tools + body.system + body.history)


def add(body: Body, traits: Traits) -> Body:
    """Mark the end of the system prompt, of the previous request and of this one.

    The previous end is marked again because a provider looks back only some 20 blocks from a marker.
    """
    marker = {"type": "ephemeral"} | ({"ttl": "1h"} if (traits.lifetime or 0) > CLAUDE_LIFETIME else {})
    replies = [at for at, message in enumerate(body.history) if message.item.role == "assistant"]
    history = list(body.history)
    for end in {body.messages_start, *replies[-1:], len(history)} - {0}:
        mark_end(history, end, marker, body.cache)
    body = body.replace(history=history)
    if body.system and (blocks := _marked(as_blocks(parsed(body.system[-1].raw)), marker)):
        return body.replace(system=[*body.system[:-1], body.cache.encode(blocks[-1])])
    return body


def mark_end(history: list[Slice], end: int, marker: Json, cache: ItemCache) -> None:
    """Mark the message before `end`, or the one before any system messages there that take no marker."""
    for at in range(end - 1, -1, -1):
        if not isinstance(message := parsed_by_block(history[at].raw), dict):
            return
        content = as_blocks(message.get("content"))
        if message.get("clear_at") == "next_user_message" or (
            message.get("role") == "system" and not content
        ):
            continue
        if blocks := _marked(content, marker):
            history[at] = cache.encode(message | {"content": blocks})
        return


def as_blocks(content: object, text_type: str = "text") -> list[Json]:
    """Return a message's content as a list of blocks."""
    if isinstance(content, str):
        return [{"type": text_type, "text": content}] if content else []
    return content if isinstance(content, list) else [content] if isinstance(content, dict) else []


def _marked(blocks: list[Json], marker: Json) -> list[Json] | None:
    """Return the blocks with a marker on the last, or None if that one can take no marker."""
    last = blocks[-1] if blocks else None
    if not isinstance(last, dict) or last.get("type") in THINKING or last.get("text") == "":
        return None
    return [*blocks[:-1], last | {"cache_control": last.get("cache_control") or marker}]
