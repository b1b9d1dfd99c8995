"""Memory, skills, and the review that fills them."""

from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.learning import review
from app.services.learning.memory import Memories
from app.services.learning.skills import Skills
from app.services.learning.snapshot import Snapshot, shows_more_than
from app.services.learning.tools import MemoryTool, SkillManage, SkillView
from app.services.prompt import Section
from app.services.tools.toolsets import enabled
from app.values.learning import Owner
from app.values.messages import SKILL_VIEW
from app.values.profile import BUILT_IN_TOOLSETS
from app.values.sessions import Caller


class Learning:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.memories = Memories(core.database, core.clock)
        self.skills = Skills(core.database, core.profiles, core.clock)

        named = {"memory": MemoryTool(self.memories), "skills": SkillManage(self.skills)}
        always_on = {SKILL_VIEW: SkillView(self.skills)}
        self.reviews = review.Reviews(core, {**named, **always_on})

        core.toolsets.named.update(named)
        core.toolsets.always_on.update(always_on)
        core.hooks.sections.append(self._sections)
        core.hooks.shows_erased.append(self._shows_erased)
        core.hooks.turn_finishing.append(self.reviews.schedule_if_due)
        core.jobs.handlers[review.KIND] = self.reviews.run

    async def owner(self, caller: Caller, profile: str, user: str) -> Owner:
        """Return the owner of a user's memory. Raises NotFound for a profile that the caller cannot use."""
        await self._core.profiles.default(profile, caller.tenant, or_retired=True)
        return Owner(caller.own_tenant, profile, user)

    async def _sections(self, conversation: Conversation) -> list[Section]:
        if set(enabled(conversation)).isdisjoint(BUILT_IN_TOOLSETS):
            return []
        owner = Owner.of(conversation.session)
        return (await self._core.database.read(lambda tx: Snapshot.read(tx, owner))).sections(conversation)

    async def _shows_erased(self, conversation: Conversation) -> bool:
        return shows_more_than(conversation.pinned, await self._sections(conversation))
