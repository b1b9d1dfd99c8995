"""Applies one `skill_manage` call to a learned skill. Pure functions."""

from app.errors import Conflict, Invalid, NotFound
from app.services.profiles.files.skills import check_skill_path, parse_skill, render_skill
from app.values.base import Value
from app.values.learning import LearnedSkill, SkillAction, SkillChange
from app.values.profile import Skill

MAX_CHARACTERS = 100_000
"""The most characters in a learned skill, its supporting files included."""


class SkillEdit(Value, forbid_unknown_fields=True):
    action: SkillAction
    name: str
    path: str | None = None
    content: str | None = None
    old_text: str | None = None
    new_text: str | None = None


def supporting_path(path: str | None) -> str | None:
    """Check and return a supporting file's path, or return None for SKILL.md itself. Raises Invalid."""
    return None if not path or path == "SKILL.md" else check_skill_path(path)


def apply(stored: LearnedSkill | None, edit: SkillEdit) -> tuple[Skill | None, SkillChange]:
    """Return the edited skill, which is None if it was deleted, and the change."""
    path = supporting_path(edit.path)
    if stored is None and (path or edit.action != "create"):
        raise NotFound("skill", edit.name)
    if stored is not None and stored.pinned and edit.action == "delete":
        raise Conflict("skill_pinned", "This skill is pinned: it can be patched, but not deleted.")

    texts: dict[str | None, str] = {}
    if stored is not None:
        texts[None] = render_skill(stored.skill)
        texts.update(stored.skill.files.items())
    if edit.action == "create" and path in texts:
        raise Conflict("skill_exists", f"{path or edit.name} exists already. Patch or edit it.")
    if edit.action != "create" and path not in texts:
        raise NotFound("file", path)

    old, new = texts.pop(path, ""), ""
    if edit.action == "patch":
        texts[path] = _patched(old, edit)
        old, new = edit.old_text or "", edit.new_text or ""
    elif edit.action != "delete":
        if not edit.content:
            raise Invalid("invalid_skill", f"{edit.action} needs content: the whole text of the file.")
        texts[path] = new = edit.content

    skill = _parsed(edit.name, texts) if None in texts else None
    return skill, SkillChange(edit.action, edit.name, skill.description if skill else "", path, old, new)


def _patched(text: str, edit: SkillEdit) -> str:
    if not edit.old_text or edit.new_text is None:
        raise Invalid("invalid_patch", "patch needs old_text and new_text, which may be empty.")
    if (count := text.count(edit.old_text)) != 1:
        detail = f"old_text must occur once, and occurs {count} times. Read the file with skill_view."
        raise Invalid("invalid_patch", detail)
    return text.replace(edit.old_text, edit.new_text)


def _parsed(name: str, texts: dict[str | None, str]) -> Skill:
    if sum(map(len, texts.values())) > MAX_CHARACTERS:
        raise Invalid("invalid_skill", f"A learned skill holds at most {MAX_CHARACTERS} characters in all.")
    files = {path: text for path, text in texts.items() if path is not None}
    return parse_skill(texts[None], name=name, files=files)
