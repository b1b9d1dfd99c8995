"""What is remembered about a user: memory entries and learned skills."""

from typing import Literal, Self

from app.values.base import Value
from app.values.profile import Skill
from app.values.sessions import Session

Target = Literal["memory", "user"]
MemoryAction = Literal["add", "replace", "remove"]
SkillAction = Literal["create", "patch", "edit", "delete"]
WrittenBy = Literal["turn", "review", "api"]

LIMITS: dict[Target, int] = {"memory": 2200, "user": 1375}
"""The characters that each target's entries may have together."""


def owner_key(user: str | None, session_id: str | None = None) -> str:
    return f"session:{session_id}" if user is None else f"user:{user}"


class Owner(Value):
    tenant: str
    profile: str
    user: str | None
    session_id: str | None = None
    """The session that owns the memory. It is set only if that session has no user."""

    @classmethod
    def of(cls, session: Session) -> Self:
        return cls(
            session.tenant, session.profile, session.user, session.id if session.user is None else None
        )

    @property
    def columns(self) -> dict[str, str]:
        return {
            "tenant": self.tenant,
            "owner": owner_key(self.user, self.session_id),
            "profile": self.profile,
        }


class MemoryEntry(Value):
    text: str
    written_by: WrittenBy
    written_at: float
    revision: str = ""
    """Its target's revision when the entry was first stored, which orders it among turns."""


class Memory(Value):
    entries: dict[Target, tuple[MemoryEntry, ...]]
    revisions: dict[Target, str]
    """The revision of each target that has ever been written."""

    @property
    def revision(self) -> str:
        """One revision for both targets, since a fact corrected in one must not come back in the other."""
        return "".join(self.revisions.get(target, "") for target in LIMITS)

    def texts(self, target: Target) -> list[str]:
        return [entry.text for entry in self.entries[target]]

    def used(self, target: Target) -> int:
        return sum(map(len, self.texts(target)))


class Operation(Value):
    target: Target
    action: str
    content: str | None = None
    old_text: str | None = None


class MemoryChange(Value):
    """The change that an operation made, with the whole entry before and after."""

    target: Target
    action: MemoryAction
    old: str | None
    new: str | None


class LearnedSkill(Value):
    skill: Skill
    revision: str
    pinned: bool
    written_by: WrittenBy
    written_at: float


class SkillChange(Value):
    action: SkillAction
    name: str
    description: str
    path: str | None
    """The supporting file, if the change was to one."""
    old: str
    new: str
