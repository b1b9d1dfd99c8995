"""Writes a note in place of a link that the host would not fetch, and finds the link in it again."""

import json
import re

import msgspec

from app.values.messages import Attachment, Document, Image, Role

_NOTE = "<turn_note>\nThis {} is only a link, which you cannot open here: {}\n</turn_note>"
"""Only we can write its tag, so a text that matches it is no user's."""
_LINK = re.compile(_NOTE.format("(document|image)", r"(\{.*\})"))


def note_for(link: Attachment) -> str:
    named = json.dumps({"name": link.name, "url": link.url}).replace("<", "\\u003c")
    return _NOTE.format("image" if isinstance(link, Image) else "document", named)


def link_in(text: str, role: str) -> Attachment | None:
    """Return the link that the text is a note for, or None. A model that repeats a note makes no link."""
    if role not in (Role.USER, Role.TOOL) or (note := _LINK.fullmatch(text)) is None:
        return None
    try:
        return msgspec.json.decode(note[2], type=Image if note[1] == "image" else Document)
    except msgspec.DecodeError:
        return None
