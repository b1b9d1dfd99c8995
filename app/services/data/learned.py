"""Exports and imports the memory and skills of a session with no user. A user's stay with the user."""

from typing import Any, Self

from app.errors import Invalid
from app.services.learning.skill_edits import MAX_CHARACTERS
from app.services.learning.skills import MAX_SKILLS
from app.services.profiles.files.skills import check_skill_path, parse_skill, render_skill
from app.store import memories, skills
from app.store.tx import Tx
from app.values.base import Value, new_id
from app.values.export import ExportedSkill, SessionExport
from app.values.learning import LIMITS, LearnedSkill, Memory, MemoryEntry, Owner
from app.values.sessions import Session


def exported(tx: Tx, session: Session) -> dict[str, Any]:
    if session.user is not None:
        return {}
    owner = Owner.of(session)
    return {
        "memory": {target: entries for target, entries in memories.get(tx, owner).entries.items() if entries},
        "skills": {
            found.skill.name: ExportedSkill(
                content=render_skill(found.skill),
                files=found.skill.files,
                pinned=found.pinned,
                written_by=found.written_by,
                written_at=found.written_at,
            )
            for found in skills.learned(tx, owner)
        },
    }


class Learned(Value):
    memory: Memory
    skills: list[LearnedSkill]

    @classmethod
    def of(cls, document: SessionExport) -> Self:
        if document.user is not None and (document.memory or document.skills):
            raise Invalid("invalid_export", "user: only a session without one carries memory and skills.")
        if len(document.skills) > MAX_SKILLS:
            raise Invalid("invalid_export", f"skills: the limit is {MAX_SKILLS}.")
        entries = {
            target: tuple(MemoryEntry(**entry.model_dump()) for entry in given)
            for target, given in document.memory.items()
        }
        memory = Memory(entries, {})
        for target in entries:
            if memory.used(target) > LIMITS[target]:
                raise Invalid("invalid_export", f"memory.{target}: the limit is {LIMITS[target]} characters.")
        return cls(memory, [_skill(name, given) for name, given in document.skills.items()])

    def put(self, tx: Tx, session: Session) -> None:
        owner = Owner.of(session)
        for target in self.memory.entries:
            memories.put(tx, owner, self.memory, target)
        for skill in self.skills:
            skills.put(tx, owner, skill, exists=False)


def _skill(name: str, given: ExportedSkill) -> LearnedSkill:
    try:
        if sum(map(len, (given.content, *given.files.values()))) > MAX_CHARACTERS:
            raise Invalid("invalid_skill", f"the limit is {MAX_CHARACTERS} characters.")
        files = {check_skill_path(path): text for path, text in given.files.items()}
        skill = parse_skill(given.content, name=name, files=files)
    except Invalid as problem:
        raise Invalid("invalid_export", f"skills.{name}: {problem.detail}") from None
    return LearnedSkill(skill, new_id("rev"), given.pinned, given.written_by, given.written_at)
