"""Adds and removes Gemini's thought signatures, without which version 3 and later refuse a tool call."""

import re
from functools import lru_cache

from app.providers.names import vendors_name
from app.providers.wires.reader import Json
from app.values.json_access import as_array

_PLACEHOLDER = "skip_thought_signature_validator"
"""What Google takes in place of a signature, for a call that Gemini did not write."""
_FORMAT = "google-gemini-v1"


@lru_cache(maxsize=1024)
def checks_signatures(model: str) -> bool:
    found = re.match(r"gemini-(\d{1,2})\b", vendors_name(model))
    return found is not None and int(found[1]) >= 3


def signed(message: Json, *, in_details: bool) -> Json:
    """Return the message with the placeholder on its first call, unless it has a signature or no call."""
    calls, details = message.get("tool_calls"), message.get("reasoning_details")
    if not calls or "extra_content" in calls[0] or _details(message, of_gemini=True):
        return message
    if in_details:
        detail = {"type": "reasoning.encrypted", "data": _PLACEHOLDER, "id": calls[0]["id"]}
        return message | {"reasoning_details": [*(details or ()), detail | {"format": _FORMAT, "index": 0}]}
    first = calls[0] | {"extra_content": {"google": {"thought_signature": _PLACEHOLDER}}}
    return message | {"tool_calls": [first, *calls[1:]]}


def unsigned(message: Json) -> Json:
    """Return the message without Gemini's signatures, which other models' servers may refuse."""
    message = dict(message)
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [{k: v for k, v in call.items() if k != "extra_content"} for call in calls]
    if _details(message, of_gemini=True):
        message["reasoning_details"] = _details(message, of_gemini=False) or None
    return {key: value for key, value in message.items() if value or key != "reasoning_details"}


def _details(message: Json, *, of_gemini: bool) -> list[Json]:
    found = [one for one in as_array(message.get("reasoning_details")) if isinstance(one, dict)]
    return [one for one in found if (one.get("format") == _FORMAT) == of_gemini]
