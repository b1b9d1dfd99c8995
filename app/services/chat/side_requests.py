"""Recognises what chat clients ask beside a conversation: its title, its tags, questions to follow it."""

import re

from app.services.chat.request import ChatRequest
from app.values.messages import Role

_EDGE = 400
"""The task stands before or after the conversation that a request quotes."""

_THING = r"\b(?:titles?|tags|follow-up questions)\b"
_CHAT = r"\b(?:chat|conversation|dialog(?:ue)?|the above)\b"
_TASK = re.compile(
    rf"{_THING}[^.?!\n]{{0,160}}{_CHAT}|{_CHAT}[^.?!\n]{{0,160}}{_THING}|\A(?:title|tags)(?:,? please)?\W*\Z"
)


def is_side_request(request: ChatRequest) -> bool:
    """Whether the last message asks for such a thing about the conversation itself."""
    text = next((m.text for m in reversed(request.messages[request.past :]) if m.role is Role.USER), "")
    asked = (text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}").lower()
    return any(word in asked for word in ("title", "tags", "follow-up")) and bool(_TASK.search(asked))
