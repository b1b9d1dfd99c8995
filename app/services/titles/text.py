"""How a title is asked for, and how a model's answer becomes one short line. Pure functions."""

import re
import unicodedata
from collections.abc import Sequence

from app.services import prompt
from app.values.messages import Message, Role
from app.values.sessions import TranscriptMessage

MAX_CHARACTERS = 80
_READ_CHARACTERS = 2000
_QUOTED_WORDS = 4
"""This many words in a row are a quotation. Fewer may well be the same by chance."""
_SHORTEST_FACT = 4
"""In characters. A shorter value, such as `en`, is part of too many words."""

_REQUEST = (
    "Suggest a short title for this chat, in the language of my first message. Use at most six words, "
    "go only by what I wrote myself, and call no tool. Reply with the title only."
)
# It is not in a context block, as a summary's instruction is, since a small model then repeats such blocks.
INSTRUCTION = Message.of(Role.USER, _REQUEST)

_LABEL = re.compile(r"\W*title\W*:", re.IGNORECASE)
_OPENING = re.compile(r"(?:#+|[-•>]|1[.)]) ")
_WRAPPERS = (
    *("**", "__", "``", '""', "''", "{}"),
    *("\u201c\u201d", "\u201e\u201c", "\u2018\u2019", "«»", "「」", "《》"),
)
"""Each is the first and the last character of a quotation or an emphasis."""
_JOINERS = "\u200c\u200d"
"""They are invisible, and part of the spelling of emoji and of scripts such as Persian."""


def choose_title(answer: str, messages: Sequence[TranscriptMessage], system_prompt: str) -> str | None:
    """Return the title in the model's answer if a browser may read it, or else the user's first words."""
    if (title := title_in(answer)) and not _gives_away(title, messages, system_prompt):
        return title
    return title_in(next((each.text for each in messages if each.role is Role.USER and each.text), ""))


def _gives_away(title: str, messages: Sequence[TranscriptMessage], system_prompt: str) -> bool:
    """Return whether the title repeats something that the model was told and that the chat does not show."""
    facts = [(key, prompt.one_line(value)) for each in messages for key, value in each.context.items()]
    told = [_REQUEST, *system_prompt.splitlines(), *(value for _, value in facts)]
    told += [each.text for each in messages if each.role is Role.SYSTEM]
    told += ["current_time:", *(f"{key}:" for key, _ in facts)]
    hidden = "\n".join(told).casefold()
    shown = "\n".join(each.text for each in messages if each.role is not Role.SYSTEM).casefold()

    words = (title := title.casefold()).split()
    runs = (" ".join(words[at : at + _QUOTED_WORDS]) for at in range(len(words) - _QUOTED_WORDS + 1))
    whole_lines = {line.rstrip(". ") for line in hidden.splitlines()}
    repeated = [line for line in whole_lines if len(line) >= _SHORTEST_FACT and line in title]
    return any(piece not in shown for piece in (*repeated, *(run for run in runs if run in hidden)))


def title_in(answer: str) -> str | None:
    """Return the first line of a model's answer that can be a title, without markup around it."""
    # A server that does not parse a model's reasoning leaves it in the text.
    said = answer.rpartition("</think>")[2].partition("<think>")[0][:_READ_CHARACTERS]
    if prompt.escape_service_tags(said) != said:  # it repeats a block that a browser must not read
        return None
    for line in said.splitlines():
        title = _bare(" ".join("".join(filter(_is_printable, line)).split()))
        is_preamble = line.lstrip().startswith("```") or title.endswith((":", "\uff1a"))
        if any(map(str.isalnum, title)) and not is_preamble:
            return _shortened(title)
    return None


def _is_printable(character: str) -> bool:
    """Return False for control characters, among them those that reverse the text around them."""
    hidden = unicodedata.category(character) in ("Cc", "Cf", "Cs")
    return not hidden or character.isspace() or character in _JOINERS


def _bare(line: str) -> str:
    """Remove labels, markup, quotation marks and full stops from around a line, however they nest."""
    before = None
    while line != before:
        before, line = line, line.rstrip(".。 ").removeprefix("<title>").removesuffix("</title>")
        if line[:1] + line[-1:] in _WRAPPERS and line[0] not in line[2:-2]:
            line = line[1:-1]
        elif found := _OPENING.match(line) or _LABEL.match(line):
            line = line[found.end() :].removeprefix("**" if "**" in found[0] else "")
        line = line.strip()
    return line


def _shortened(title: str) -> str:
    if len(title) <= MAX_CHARACTERS:
        return title
    cut = title[: MAX_CHARACTERS - 1]
    words = cut.rpartition(" ")[0]
    return f"{words if len(words) > MAX_CHARACTERS // 2 else cut}…"
