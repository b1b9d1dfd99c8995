"""What a client asks to change in its session, and the breaks that this declares. Pure functions."""

from app.services.conversation import updates
from app.services.conversation.conversations import Conversation
from app.services.prefix import instructions
from app.services.prefix.builder import same_model
from app.values.base import Value
from app.values.epochs import Mode
from app.values.messages import Tool
from app.values.parity import Cause
from app.values.prefix import Choices


class SetupChange(Value):
    """A client's changes to its session's setup. A field that is None stays as it is."""

    model: str | None = None
    tools: tuple[Tool, ...] | None = None
    toolsets: tuple[str, ...] | None = None
    has_frontend: bool | None = None
    instructions: str | None = None
    choices: Choices | None = None
    tools_now: bool = False
    """Update the pin at once, and not at the next free moment."""
    appended_instructions: str | None = None
    """Instructions that reach the model by a note, with no break."""
    rebuild: bool = False
    """Build the system prompt again, since what it was built from is gone."""


def applied(conversation: Conversation, setup_change: SetupChange) -> Conversation:
    """Return the conversation with the change in its setup, or the same object if nothing differs."""
    old = conversation.setup
    model = setup_change.model
    if _runs_on(conversation, model):  # the fallback's model must not follow the session back
        model = None if conversation.on_fallback else conversation.pinned.settings.model
    wanted = {
        "model": model,
        "tools": setup_change.tools and tuple(sorted(setup_change.tools, key=lambda tool: tool.name)),
        "toolsets": setup_change.toolsets,
        "has_frontend": setup_change.has_frontend,
        "instructions": setup_change.instructions,
        "choices": setup_change.choices,
    }
    changes = {
        name: value for name, value in wanted.items() if value is not None and value != getattr(old, name)
    }
    new = old.replace(**changes) if changes else old
    if "instructions" in changes and new.update is not None:
        new = instructions.updated(new, new.instructions, Mode.NEXT_TURN)
    if setup_change.appended_instructions is not None:
        new = instructions.updated(new, setup_change.appended_instructions, Mode.APPEND)
    return conversation if new is old else conversation.replace(setup=new)


def causes(before: Conversation, after: Conversation) -> list[Cause]:
    """Return the breaks that the new setup causes at once. Tools wait for the pin's next update."""
    old, new = before.setup, after.setup
    breaks = (
        (Cause.MODEL_SWITCH, new.model != old.model and not _runs_on(before, new.model)),
        (Cause.SYSTEM_PROMPT_REBUILD, new.instructions != old.instructions),
        (
            Cause.SETTINGS_CHANGE,
            updates.in_prefix(before, new.choices) != updates.in_prefix(before, old.choices),
        ),
    )
    return [cause for cause, applies in breaks if applies]


def _runs_on(conversation: Conversation, model: str | None) -> bool:
    if conversation.prefix is None or model is None:
        return False
    return same_model(conversation.prefix.settings.kind, model, conversation.prefix.settings.model)
