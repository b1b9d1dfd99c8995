"""Recognises what chat clients ask beside a conversation: its title, its tags, questions to follow it."""

import re

from app.services.chat.request import ChatRequest
from app.values.messages import Role

_EDGE = 400
"""The task stands before or after the conversation that a request quotes."""
_SHORT_PROMPT = 1000

_THING = r"\b(?:titles?|tags|follow-up questions)\b"
_CHAT = r"\b(?:chat|conversation|dialog(?:ue)?|the above)\b"
_MENTION = re.compile(_THING)
_TASK = re.compile(
    rf"{_THING}[^.?!\n]{{0,160}}{_CHAT}|{_CHAT}[^.?!\n]{{0,160}}{_THING}|\A(?:title|tags)(?:,? please)?\W*\Z"
)


def is_side_request(request: ChatRequest) -> bool:
    """Whether the last message asks for such a thing about the conversation itself."""
    asked = _asked(request)
    return any(word in asked for word in ("title", "tags", "follow-up")) and bool(_TASK.search(asked))


def hints_at_side_request(request: ChatRequest) -> bool:
    """Too weak a sign alone, but enough under a system prompt that is nothing like the conversation's."""
    prompt = request.instructions if len(request.instructions) <= _SHORT_PROMPT else ""
    return bool(_MENTION.search(f"{prompt.lower()}\n{_asked(request)}"))


def _asked(request: ChatRequest) -> str:
    last = request.messages[-1]
    text = "" if last.role is Role.TOOL else last.text
    return (text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}").lower()
