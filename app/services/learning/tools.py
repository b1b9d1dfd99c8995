"""The tools `memory`, `skill_view` and `skill_manage`. A turn and a review call them alike."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec

from app.errors import Invalid, NotFound, Problem, StoreUnavailable
from app.services.conversation.conversations import Conversation
from app.services.learning.authors import Author
from app.services.learning.memory import Memories, usage
from app.services.learning.notices import preview
from app.services.learning.skill_edits import SkillEdit, supporting_path
from app.services.learning.skills import Skills
from app.services.profiles.files.skills import render_skill
from app.services.tools.toolsets import ToolUse, enabled
from app.values.base import Value, dumps_text
from app.values.learning import Operation, Owner, Target
from app.values.messages import Tool

_PREVIEW = 200


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _one_of(*names: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(names)}


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}


class LearningTool(ABC):
    """A toolset of one tool."""

    parallel = False
    tool: ClassVar[Tool]

    async def tools(self, conversation: Conversation, wait: float) -> tuple[Tool, ...]:
        return (self.tool,)

    async def call(self, use: ToolUse) -> tuple[str, bool]:
        return await self.answer(use.conversation, use.arguments, Author("turn", use.conversation.session.id))

    async def answer(self, conversation: Conversation, arguments: object, author: Author) -> tuple[str, bool]:
        try:
            return await self._run(conversation, arguments, author), False
        except StoreUnavailable:
            raise  # the write may have committed, so it must not be reported as refused
        except msgspec.ValidationError as invalid:
            problem: Problem = Invalid("invalid_arguments", f"Nothing was done: {invalid}.")
        except Problem as refusal:
            problem = refusal
        refused = {"success": False, "code": problem.code, "error": problem.detail, **problem.members}
        return dumps_text(refused), True

    @abstractmethod
    async def _run(self, conversation: Conversation, arguments: object, author: Author) -> str: ...


class _Step(Value, forbid_unknown_fields=True):
    target: Target | None = None
    action: str | None = None
    content: str | None = None
    old_text: str | None = None


class _MemoryCall(_Step):
    operations: list[_Step] | None = None


_STEP = {
    "action": _one_of("add", "replace", "remove"),
    "content": _text("The whole new entry, for add and replace."),
    "old_text": _text("A part of the entry to replace or remove that no other entry has."),
}


class MemoryTool(LearningTool):
    tool = Tool(
        "memory",
        "Save a lasting fact for later conversations. Target `user` is for who the user is and what they "
        "prefer; `memory` is for their projects, surroundings and conventions. Keep an entry to one short "
        "statement, and save no secrets and nothing that matters only today. Space is small: give several "
        "changes as `operations`, which apply together or not at all and may free space and use it in one "
        "call. Your prompt shows memory as it was when the prompt was built.",
        _object(
            "target",
            target=_one_of("memory", "user"),
            **_STEP,
            operations={"type": "array", "items": _object("action", **_STEP)},
        ),
    )

    def __init__(self, memories: Memories) -> None:
        self._memories = memories

    async def _run(self, conversation: Conversation, arguments: object, author: Author) -> str:
        call = msgspec.convert(arguments, _MemoryCall)
        if call.target is None:
            raise Invalid("invalid_arguments", "Nothing was written: target must be memory or user.")
        if call.operations and (call.content or call.old_text):
            raise Invalid(
                "invalid_arguments", "Nothing was written: give one action or operations, not both."
            )
        operations = [
            Operation(step.target or call.target, step.action or "", step.content, step.old_text)
            for step in call.operations or [call]
        ]
        memory = await self._memories.apply(Owner.of(conversation.session), operations, author)
        # Shown its entries, a model finds more to tidy and calls again.
        return dumps_text(
            {
                "success": True,
                "done": True,
                "target": call.target,
                "usage": usage(memory, call.target),
                "note": "Saved. Do not repeat this call.",
            }
        )


class _ViewCall(Value, forbid_unknown_fields=True):
    name: str
    path: str | None = None


class SkillView(LearningTool):
    tool = Tool(
        "skill_view",
        "Load a skill's instructions, or one of its supporting files.",
        _object("name", name=_text("The skill's name."), path=_text("A supporting file; omit for SKILL.md.")),
    )

    def __init__(self, skills: Skills) -> None:
        self._skills = skills

    async def tools(self, conversation: Conversation, wait: float) -> tuple[Tool, ...]:
        return (self.tool,) if conversation.pinned_version.skills or "skills" in enabled(conversation) else ()

    async def _run(self, conversation: Conversation, arguments: object, author: Author) -> str:
        call = msgspec.convert(arguments, _ViewCall)
        skill, path = await self._skills.visible(conversation, call.name), supporting_path(call.path)
        if path is None:
            listing = f"\nSupporting files: {', '.join(skill.files)}" if skill.files else ""
            return render_skill(skill) + listing
        if path not in skill.files:
            raise NotFound("file", path)
        return skill.files[path]


class SkillManage(LearningTool):
    tool = Tool(
        "skill_manage",
        "Keep a procedure that worked, as a skill for later conversations. `create` and `edit` take a whole "
        "file as `content`; `patch` replaces one passage, and is best for small fixes; `delete` removes. "
        "SKILL.md starts with YAML front matter between lines of ---, holding `name` and a `description` "
        "that says when to use the skill. The operator's skills are read-only, "
        "and pinned ones cannot be deleted.",
        _object(
            "action",
            "name",
            action=_one_of("create", "patch", "edit", "delete"),
            name=_text("Lower-case letters, digits and hyphens."),
            path=_text("A supporting file, such as references/api.md; omit for SKILL.md."),
            content=_text("For create and edit."),
            old_text=_text("For patch: a passage that occurs once."),
            new_text=_text("For patch."),
        ),
    )

    def __init__(self, skills: Skills) -> None:
        self._skills = skills

    async def _run(self, conversation: Conversation, arguments: object, author: Author) -> str:
        change = await self._skills.manage(conversation, msgspec.convert(arguments, SkillEdit), author)
        return dumps_text(
            {
                "success": True,
                "action": change.action,
                "name": change.name,
                "path": change.path or "SKILL.md",
                "old": preview(change.old, _PREVIEW),
                "new": preview(change.new, _PREVIEW),
            }
        )
