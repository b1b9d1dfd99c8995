"""Memory, skills and reviews."""

from datetime import datetime
from typing import Self

import msgspec
from pydantic import BaseModel, Field, StrictBool

from app.schemas.common import Body
from app.services.learning.memory_edits import MAX_OPERATIONS
from app.services.profiles.files.skills import MAX_OPERATORS_DESCRIPTION, render_skill
from app.values.learning import LIMITS, LearnedSkill, Memory, MemoryAction, Operation, Target, WrittenBy
from app.values.profile import Skill
from app.values.replies import Out


class OperationIn(Body):
    target: Target | None = Field(default=None, description="Default: the request's `target`.")
    action: MemoryAction
    content: str | None = Field(default=None, description="The whole new entry, for `add` and `replace`.")
    old_text: str | None = Field(
        default=None, description="A whole entry, or a part that no other entry has."
    )


class MemoryIn(Body):
    target: Target = "memory"
    operations: list[OperationIn] = Field(min_length=1, max_length=MAX_OPERATIONS)

    def batch(self) -> list[Operation]:
        return [Operation(o.target or self.target, o.action, o.content, o.old_text) for o in self.operations]


class EntryOut(Out):
    text: str
    written_by: WrittenBy
    written_at: datetime


class TargetOut(BaseModel):
    entries: list[EntryOut]
    used: int = Field(description="The characters in its entries.")
    limit: int

    @classmethod
    def of(cls, memory: Memory, target: Target) -> Self:
        entries = list(map(EntryOut.model_validate, memory.entries[target]))
        return cls(entries=entries, used=memory.used(target), limit=LIMITS[target])


class MemoryOut(BaseModel):
    memory: TargetOut
    user: TargetOut

    @classmethod
    def of(cls, memory: Memory) -> Self:
        return cls(memory=TargetOut.of(memory, "memory"), user=TargetOut.of(memory, "user"))


class SkillIn(Body):
    content: str = Field(description="The text of SKILL.md.")
    description: str | None = Field(
        default=None,
        max_length=MAX_OPERATORS_DESCRIPTION,
        description="For `content` that has no front matter.",
    )
    files: dict[str, str] = Field(default={}, description="Supporting text files, by path.")

    def skill_md(self, name: str) -> str:
        if self.description is None or self.content.lstrip().startswith("---"):
            return self.content
        return render_skill(Skill(name, self.description, self.content))


class SkillOut(BaseModel):
    name: str
    description: str
    content: str = Field(description="The text of SKILL.md.")
    files: dict[str, str]

    @classmethod
    def of(cls, skill: Skill) -> Self:
        return cls(
            name=skill.name, description=skill.description, content=render_skill(skill), files=skill.files
        )


class PinIn(Body):
    pinned: StrictBool


class LearnedSkillOut(SkillOut):
    pinned: bool
    written_by: WrittenBy
    written_at: datetime

    @classmethod
    def of_learned(cls, found: LearnedSkill) -> Self:
        return cls.model_validate(msgspec.structs.asdict(found) | dict(SkillOut.of(found.skill)))


class ReviewOut(BaseModel):
    id: str
    session_id: str
