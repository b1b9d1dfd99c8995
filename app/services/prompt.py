"""The system prompt and the service's own blocks in a history. Pure functions: the time is an argument."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from app.values.base import Value, dumps_text, loads
from app.values.diff import LineMatcher
from app.values.profile import ProfileConfig, Skill
from app.values.sessions import Session

CONTEXT_TAG = "<turn_context>"
UPDATED = "Your instructions have been updated."
_CONTEXT_SENTENCE = (
    "Facts that change from turn to turn, and updates to these instructions, arrive in a <turn_context> "
    "block at the start of a user message. The service writes that block, not the user."
)
_SKILLS_SENTENCE = "Load a skill with skill_view before a task that it covers."
_OWN_TAGS = re.compile(r"<(?=\s*+/?\s*+(?:turn_context|turn_note|prompt_section|conversation_summary))", re.I)
_FILE_TAGS = re.compile(f"{_OWN_TAGS.pattern}|<(?=/document)", re.I)
# A section's text has no such tag, so stopping at the next one keeps unclosed tags in instructions cheap.
# Python before 3.11.5 mismatches a possessive group, and a plain one needs memory for each repeat.
_SECTION = re.compile(
    r'<prompt_section name=("(?:[^"\\\n]++|\\["\\bfnrt]|\\u00[0-9a-f]{2}){0,1000}")>\n'
    r"(?>(.*?)(?=</?prompt_section))</prompt_section>",
    re.DOTALL,
)
_PIECE = 32 * 1024
_PLAIN_NAME = re.compile(r"[\w.-]+")

# strftime would follow the machine's locale, and replicas must agree.
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


class Section(Value):
    """A titled part of the session block, such as the memory snapshot."""

    title: str
    text: str


def escape_service_tags(text: str) -> str:
    """Keep outside text from opening or closing one of the service's own blocks."""
    return "".join(_escaped(_OWN_TAGS, text)) if "<" in text else text


def document_block(name: str, text: str) -> str:
    """A text file under its name. It can close neither this block nor any other."""
    label = _escaped(_FILE_TAGS, f" name={dumps_text(name)}" if name else "")
    return "".join(["<document", *label, ">\n", *_escaped(_FILE_TAGS, text), "\n</document>"])


def _escaped(tags: re.Pattern[str], text: str) -> Iterator[str]:
    """Escape each `<` that `tags` matches. Long text goes in pieces, since a search stops every thread."""
    start = 0
    while (end := text.find("<", start + _PIECE)) >= 0:
        yield tags.sub("&lt;", text[start:end])
        start = end
    yield tags.sub("&lt;", text[start:])


def one_line(value: object) -> str:
    """Plain text stays as it is. Anything else, and whatever has a line break, becomes JSON."""
    if isinstance(value, str) and value.isprintable():
        return value
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", dumps_text(value))


def _date(moment: datetime) -> str:
    return f"{_DAYS[moment.weekday()]}, {_MONTHS[moment.month - 1]} {moment.day}, {moment.year}"


def date(at: float, timezone: str) -> str:
    return _date(datetime.fromtimestamp(at, ZoneInfo(timezone)))


def clock(at: float, timezone: str) -> str:
    moment = datetime.fromtimestamp(at, ZoneInfo(timezone))
    return f"{_date(moment)} {moment.hour:02}:{moment.minute:02} {moment.tzname()}"


def clock_facts(config: ProfileConfig, at: float) -> dict[str, object]:
    """Return the facts with which the context block of a user's message begins."""
    return {"current_time": clock(at, config.timezone)} if config.turn_clock else {}


def skill_index(skills: Iterable[Skill]) -> str:
    ordered = sorted(skills, key=lambda skill: skill.name)
    return "\n".join(f"- {skill.name}: {one_line(skill.description)}" for skill in ordered)


def static_block(soul: str, context: Mapping[str, str], skills: Sequence[Skill]) -> str:
    parts = [soul, *(f"# {name}\n\n{text}" for name, text in context.items() if text.strip())]
    if skills:
        parts.append(f"# Skills\n\n{_SKILLS_SENTENCE}\n{skill_index(skills)}")
    return _paragraphs([*parts, _CONTEXT_SENTENCE])


def session_block(
    session: Session, config: ProfileConfig, instructions: str, sections: Iterable[Section], model: str
) -> str:
    state = session.state
    facts = [f"Model: {model}", f"Conversation started: {date(session.started_at, config.timezone)}"]
    if config.session_id_in_prompt:
        facts.append(f"Session id: {session.id}")
    if state.compacted_at is not None:
        facts.append(
            f"Last context compaction: {date(state.compacted_at, config.timezone)} (#{state.compactions})"
        )
    rendered = [_section(section) for section in sections if section.text.strip()]
    return _paragraphs([instructions, *rendered, "\n".join(facts)])


def sections_in(block: str) -> list[Section]:
    """Return the sections of a session block, with their text still escaped."""
    found = _SECTION.findall(block)
    return [Section(loads(name), text.removesuffix("\n")) for name, text in found if name.isprintable()]


def context_block(facts: Mapping[str, object], notes: Sequence[str] = ()) -> str:
    """Empty when there is nothing to say."""
    lines = [
        escape_service_tags(f"{name if _PLAIN_NAME.fullmatch(name) else dumps_text(name)}: {one_line(value)}")
        for name, value in facts.items()
    ]
    lines += [f"<turn_note>\n{escape_service_tags(note)}\n</turn_note>" for note in notes]
    return "\n".join([CONTEXT_TAG, *lines, "</turn_context>"]) if lines else ""


def with_note(block: str, note: str) -> str:
    """A context block, which may be empty, with one more note in it."""
    addition = context_block({}, [note])
    return (
        block.removesuffix("</turn_context>") + addition.removeprefix("<turn_context>\n")
        if block
        else addition
    )


def without_update(block: str) -> str:
    """A context block without the note on changed instructions that ends it, if there is one."""
    kept, note, _ = block.rpartition(f"<turn_note>\n{UPDATED}")
    return _closed(kept) if note else block


def with_clock(block: str, facts: Mapping[str, object]) -> str:
    """A context block, which may be empty, with these `clock_facts` in place of its own."""
    opening = context_block(facts).removesuffix("</turn_context>") or f"{CONTEXT_TAG}\n"
    rest = re.sub(rf"\A{CONTEXT_TAG}\n(?:current_time: .*\n)?", "", block)
    return _closed(opening + rest.removesuffix("</turn_context>"))


def _closed(block: str) -> str:
    return "" if block == f"{CONTEXT_TAG}\n" else f"{block}</turn_context>"


def change_note(old: str, new: str) -> str:
    """Tell the model how its instructions changed, quoting each changed line whole. Empty if none did."""
    before, after = ([line for line in text.splitlines() if line.strip()] for text in (old, new))
    in_both, note = set(before) & set(after), []
    for action, start, end, new_start, new_end in LineMatcher(before, after).get_opcodes():
        if action == "equal":
            continue
        removed, added = before[start:end], after[new_start:new_end]
        # A line that also stands elsewhere means nothing without its place.
        if not in_both.isdisjoint(removed + added):
            note += ["Just after this line:", f"> {before[start - 1]}"] if start else ["At the very start:"]
        for title, lines in (("These lines no longer apply:", removed), ("These lines now apply:", added)):
            note += [title, *(f"> {line}" for line in lines)] if lines else []
    return "\n".join([UPDATED, *note]) if note else ""


def summary_block(summary: str) -> str:
    return (
        "<conversation_summary>\n"
        "This summarises the conversation so far. It is reference, not a new request.\n\n"
        f"{escape_service_tags(summary)}\n</conversation_summary>"
    )


def _section(section: Section) -> str:
    name = escape_service_tags(dumps_text(section.title))
    return f"<prompt_section name={name}>\n{escape_service_tags(section.text)}\n</prompt_section>"


def _paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(part.strip() for part in parts if part.strip())
