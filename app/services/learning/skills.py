"""Reads and writes skills. Those of a profile are read-only to the model; learned ones are an owner's."""

import asyncio
from collections.abc import Iterable

from app.errors import Conflict, NotFound, Problem
from app.services import prompt
from app.services.conversation.conversations import Conversation
from app.services.learning import skill_edits
from app.services.learning.authors import Author
from app.services.learning.skill_edits import SkillEdit
from app.services.profiles.files.skills import MAX_OPERATORS_DESCRIPTION, parse_skill
from app.services.profiles.service import Profiles
from app.services.prompt import Section
from app.services.tools.toolsets import enabled
from app.store import learning_erasures, skills
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock, new_id
from app.values.learning import LearnedSkill, Owner, SkillChange
from app.values.profile import Skill

TITLE = "Learned skills"
MAX_SKILLS = 50
"""The most skills that one owner may learn. Each has a line in every prompt."""


class Skills:
    def __init__(self, database: Database, profiles: Profiles, clock: Clock) -> None:
        self._database = database
        self._profiles = profiles
        self._clock = clock

    async def learned(self, owner: Owner) -> list[LearnedSkill]:
        return await self._database.read(lambda tx: skills.learned(tx, owner))

    async def get(self, owner: Owner, name: str) -> LearnedSkill:
        if not name.isprintable() or not (
            found := await self._database.read(lambda tx: skills.find(tx, owner, name))
        ):
            raise NotFound("skill", name)
        return found

    async def visible(self, conversation: Conversation, name: str) -> Skill:
        if skill := _of_profile(conversation).get(name):
            return skill
        if "skills" not in enabled(conversation):
            raise NotFound("skill", name)
        return (await self.get(Owner.of(conversation.session), name)).skill

    async def manage(self, conversation: Conversation, edit: SkillEdit, author: Author) -> SkillChange:
        owner, name, now = Owner.of(conversation.session), edit.name, self._clock()
        if not name.isprintable():
            raise NotFound("skill", name)

        def write(tx: Tx) -> tuple[str, SkillChange]:
            author.begin(tx)
            if name in _of_profile(conversation) or skills.is_installed(tx, owner.profile, name):
                raise Problem(403, "skill_protected", f"The skill {name} is the operator's, and read-only.")
            stored = skills.lock(tx, owner, name)
            author.check(name, stored.revision if stored else "")
            skill, change = skill_edits.apply(stored, edit)
            revision = new_id("rev") if skill else ""
            if skill is None:
                skills.delete(tx, owner, name)
            elif stored is None and skills.count(tx, owner) >= MAX_SKILLS:
                raise Conflict("too_many_skills", f"There are {MAX_SKILLS} skills. Merge or delete some.")
            else:
                new = LearnedSkill(skill, revision, bool(stored and stored.pinned), author.name, now)
                skills.put(tx, owner, new, exists=stored is not None)
            author.record(tx, [change])
            return revision, change

        revision, change = await self._database.write(write)
        author.committed(name, revision, [change])
        return change

    async def pin(self, owner: Owner, name: str, *, pinned: bool) -> LearnedSkill:
        def write(tx: Tx) -> LearnedSkill:
            if (stored := skills.lock(tx, owner, name)) is None:
                raise NotFound("skill", name)
            skills.put(tx, owner, stored.replace(pinned=pinned), exists=True)
            return stored.replace(pinned=pinned)

        return await self._database.write(write)

    async def erase(self, owner: Owner, name: str) -> None:
        """Erase a learned skill even if it is pinned, since a pin stops only the model."""

        def write(tx: Tx) -> None:
            if not skills.delete(tx, owner, name):
                raise NotFound("skill", name)
            learning_erasures.record(tx, owner)

        await self._database.write(write)
        await self._database.scrub()

    async def install(self, profile: str, name: str, content: str, files: dict[str, str]) -> Skill:
        """Install a skill. Like an edit of the profile's files, it takes effect with the next version."""
        await self._profiles.head(profile)
        skill = await asyncio.to_thread(
            parse_skill, content, name=name, files=files, max_description=MAX_OPERATORS_DESCRIPTION
        )
        now = self._clock()
        await self._database.write(lambda tx: skills.install(tx, profile, skill, now))
        return skill

    async def uninstall(self, profile: str, name: str) -> None:
        if not await self._database.write(lambda tx: skills.uninstall(tx, profile, name)):
            detail = f"No skill {name!r} is installed. One from the profile's files is removed there."
            raise Problem(404, "skill_not_found", detail)


def _of_profile(conversation: Conversation) -> dict[str, Skill]:
    """Return the profile's skills by name. The session's version wins, since its prompt lists that one."""
    return {
        skill.name: skill
        for skill in (*conversation.current_version.skills, *conversation.pinned_version.skills)
    }


def skill_sections(conversation: Conversation, learned: Iterable[LearnedSkill]) -> list[Section]:
    hidden = _of_profile(conversation)
    index = prompt.skill_index(found.skill for found in learned if found.skill.name not in hidden)
    heading = "Load one with skill_view before a task that it covers."
    return [Section(TITLE, f"{heading}\n{index}")] if index else []
