"""The words in which a review tells the user what it did."""

from collections.abc import Sequence

from app.values.learning import MemoryChange, SkillChange

_TITLES = {"memory": "Memory", "user": "User profile"}


def preview(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def notice_texts(changes: Sequence[MemoryChange | SkillChange], mode: str) -> list[str]:
    if mode == "off":
        return []
    if mode == "on":
        return ["Memory updated." if isinstance(c, MemoryChange) else "Skills updated." for c in changes]
    return [_of_memory(c) if isinstance(c, MemoryChange) else _of_skill(c) for c in changes]


def _line(text: str, most: int) -> str:
    return preview(" ".join("".join(c if c.isprintable() else " " for c in text).split()), most)


def _of_memory(change: MemoryChange) -> str:
    title = _TITLES[change.target]
    if change.new is None:
        return f"{title} entry removed: {_line(change.old or '', 60)}"
    return f"{title} entry {'added' if change.old is None else 'replaced'}: {_line(change.new, 120)}"


def _of_skill(change: SkillChange) -> str:
    subject = f"Skill {change.name}" + (f", file {change.path}," if change.path else "")
    if change.action == "patch":
        return f'{subject} patched: "{_line(change.old, 200)}" -> "{_line(change.new, 200)}"'
    verb = {"create": "created", "edit": "rewritten", "delete": "deleted"}[change.action]
    if change.path or change.action == "delete":
        return f"{subject} {verb}."
    return f"{subject} {verb}: {change.description}"
