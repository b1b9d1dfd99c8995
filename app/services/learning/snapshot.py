"""All that an owner has learned, at one moment, and how a prompt shows it."""

from collections.abc import Sequence
from typing import Self

from app.services import prompt
from app.services.conversation.conversations import Conversation
from app.services.learning.memory import TITLES, memory_sections
from app.services.learning.skills import TITLE, skill_sections
from app.services.prompt import Section
from app.services.tools.toolsets import enabled
from app.store import learning_erasures, memories, skills
from app.store.tx import Tx
from app.values.base import Value
from app.values.learning import LearnedSkill, Memory, Owner
from app.values.prefix import Prefix


class Snapshot(Value):
    latest_erasure: str | None
    """The latest erasure. It is read first, so that the other fields hold nothing that it erased."""
    memory: Memory
    skills: list[LearnedSkill]

    @classmethod
    def read(cls, tx: Tx, owner: Owner) -> Self:
        return cls(learning_erasures.latest(tx, owner), memories.get(tx, owner), skills.learned(tx, owner))

    def sections(self, conversation: Conversation) -> list[Section]:
        toolsets = enabled(conversation)
        return [
            *(memory_sections(self.memory) if "memory" in toolsets else ()),
            *(skill_sections(conversation, self.skills) if "skills" in toolsets else ()),
        ]


def still_enabled(conversation: Conversation, sections: Sequence[Section]) -> list[Section]:
    """Return the sections without those of a toolset that the conversation does not have."""
    toolsets = dict.fromkeys(TITLES.values(), "memory") | {TITLE: "skills"}
    return [each for each in sections if toolsets.get(each.title) in (None, *enabled(conversation))]


def shown_in(prefix: Prefix, sections: Sequence[Section]) -> bool:
    """Whether the prompt shows just these sections of memory and skills, no more and no older."""
    return _shown(prefix) == _escaped(sections)


def shows_more_than(prefix: Prefix, sections: Sequence[Section]) -> bool:
    """Whether the prompt shows an entry or a skill that these sections lack."""
    return not _items(_shown(prefix)) <= _items(_escaped(sections))


def _shown(prefix: Prefix) -> list[tuple[str, str]]:
    ours = (*TITLES.values(), TITLE)
    return [(each.title, each.text) for each in prompt.sections_in(prefix.session) if each.title in ours]


def _escaped(sections: Sequence[Section]) -> list[tuple[str, str]]:
    return [(section.title, prompt.escape_service_tags(section.text)) for section in sections]


def _items(sections: list[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return each section's items, which are its lines after the heading, with the section's title."""
    return {(title, line) for title, text in sections for line in text.split("\n")[1:]}
