"""Checks an imported log. Its bytes go to the provider as they are, under the operator's key."""

import json
import re
from collections.abc import Sequence
from typing import Any

from app.errors import Invalid
from app.providers import Wire
from app.values.export import ExportedEntry
from app.values.messages import Entry, Image, Opaque, Role
from app.values.nesting import excess

_IMAGE_URL = re.compile(r"https?://|data:image/", re.IGNORECASE)
_DOCUMENT_URL = re.compile(r"https?://|data:application/pdf;", re.IGNORECASE)
_REPLY_ITEMS = ("message", "function_call", "reasoning")
_REPLY_BLOCKS = (
    "text",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "output_text",
    "reasoning_text",
    "refusal",
)
_FORBIDDEN = frozenset({"cache_control", "prompt_cache_breakpoint", "audio", "file", "file_id", "source"})
_DECIDING = ("role", "type", "content")


class _Refused(Exception):
    """The reason why an entry is refused. Its message completes the sentence "This entry ..."."""


def checked_log(
    wire: Wire, given: Sequence[ExportedEntry], depth: int, *, trusted: bool
) -> tuple[Entry, ...]:
    """Check and return the entries. With `trusted`, replies may hold kinds of content that are unknown."""
    entries = tuple(Entry(entry.role, entry.fragment.encode(), entry.tokens) for entry in given)
    for index, entry in enumerate(entries):
        try:
            _check(wire, entry, depth, trusted=trusted)
        except _Refused as refusal:
            raise Invalid("invalid_export", f"log.{index}: this entry {refusal}.") from None
        except (ValueError, LookupError, TypeError, AttributeError):  # decoders expect what encoders wrote
            detail = f"log.{index}: this entry is not a {entry.role} message in the {wire.name} format."
            raise Invalid("invalid_export", detail) from None
    return entries


def _check(wire: Wire, entry: Entry, depth: int, *, trusted: bool) -> None:
    if excess(entry.fragment, depth):
        raise _Refused(f"is nested more than {depth} deep")
    # Whatever parses inside brackets cannot close the body's array and add fields of its own.
    elements = json.loads(b"[" + entry.fragment + b"]", object_pairs_hook=_unambiguous)
    if not elements:
        raise _Refused("is empty")
    if wire.updates is not None and (update := wire.updates.read(entry)) is not None:
        names = [*update.removed, *(tool["name"] for tool in update.added), update.effort or ""]
        if wire.updates.entry(update).fragment != entry.fragment or {type(name) for name in names} != {str}:
            raise _Refused("is not written as the service writes it")
        return
    message = wire.decode(entry)
    if entry.role is not Role.ASSISTANT:
        plain = wire.encode(message)
        forms: tuple[Entry, ...] = (plain, wire.for_one_turn(plain), wire.markable.encode(message))
        if message.attachments:  # the first release wrote a document's link for every host
            forms += (wire.linking.encode(message), wire.linking.markable.encode(message))
        if all(form.fragment != entry.fragment for form in forms) or any(
            isinstance(block, Opaque) for block in message.blocks
        ):
            raise _Refused("is not written as the service writes it")
        for attachment in message.attachments:
            if not (_IMAGE_URL if isinstance(attachment, Image) else _DOCUMENT_URL).match(attachment.url):
                raise _Refused("has a document or an image that is neither an http(s) URL nor a data URL")
        return
    wire.without_reasoning(entry)
    for element in elements:
        if element.get("role", "assistant") != "assistant":
            raise _Refused("speaks in another role than its own")
        if not trusted:
            _check_reply(element)


def _check_reply(element: dict[str, Any]) -> None:
    """Allow only text, reasoning and tool calls. Other content can name files in the operator's account."""
    content = element.get("content")
    blocks = content if isinstance(content, list) else []
    kind = element.get("type", "message" if "role" in element else None)
    known = kind in _REPLY_ITEMS and all(block.get("type") in _REPLY_BLOCKS for block in blocks)
    if isinstance(content, dict) or not known:
        raise _Refused("holds more than text, reasoning and tool calls, so only an admin may import it")
    if found := sorted(name for part in (element, *blocks) for name in _FORBIDDEN if part.get(name)):
        raise _Refused(f"has the field {found[0]}, so only an admin may import it")


def _unambiguous(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object, refusing a repeated role, type or content, since parsers differ on which counts."""
    found = dict(members)
    if len(found) < len(members) and any([key for key, _ in members].count(name) > 1 for name in _DECIDING):
        raise _Refused("repeats a field")
    return found
