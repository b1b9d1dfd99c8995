"""Recognises the event that nearly all of a Chat Completions stream consists of: one that only adds text.

A member that is typed `None` here means more than text if it has a value, so such an event does not fit.
"""

from typing import Literal

import msgspec


class _Delta(msgspec.Struct, forbid_unknown_fields=True):
    content: str
    role: str | None = None
    refusal: None = None
    reasoning: None = None
    reasoning_content: None = None
    tool_calls: None = None


class _Choice(msgspec.Struct):
    delta: _Delta
    index: Literal[0] = 0
    finish_reason: None = None
    error: None = None


class PlainText(msgspec.Struct):
    choices: tuple[_Choice]
    object: Literal["chat.completion.chunk"] | None = None
    id: str | None = None
    service_tier: str | None = None
    usage: None = None
    timings: None = None
    x_groq: None = None
    error: None = None


plain_text = msgspec.json.Decoder(PlainText).decode
"""Parses such an event, and raises `msgspec.DecodeError` for any other."""
