"""Tracks a change of a session's instructions until it has reached the model. Pure functions."""

from app.services.conversation.conversations import Conversation
from app.values.epochs import Mode
from app.values.parity import Timing
from app.values.sessions import InstructionUpdate, Setup


def wanted(setup: Setup) -> str:
    return setup.instructions if setup.update is None else setup.update.text


def noted(setup: Setup) -> str | None:
    return None if setup.update is None else setup.update.noted


def updated(setup: Setup, text: str, mode: Mode) -> Setup:
    """Return the setup with new instructions pending, or the same object if nothing changes."""
    if setup.update is None and text == setup.instructions:
        return setup
    update = InstructionUpdate(text, mode, noted(setup))
    return setup if update == setup.update else setup.replace(update=update)


def carried(now: Setup, earlier: Setup) -> Setup:
    """Return an earlier setup with the current update, which going back in a conversation does not undo."""
    if now.update is None or now.update.text == wanted(earlier):
        return earlier
    return updated(earlier, now.update.text, now.update.mode)


def timing(setup: Setup, *, free: bool) -> Timing | None:
    """Return the timing with which an update enters the prompt now, or None. `free` means a lost cache."""
    if setup.update is None or setup.update.text == setup.instructions:
        return None
    if setup.update.mode is Mode.NEXT_TURN:
        return Timing.FORCED
    return Timing.WAITED if free else None


def taken(conversation: Conversation) -> Conversation:
    """Make the pending instructions the session's own, for a prompt that is about to be built."""
    setup = conversation.setup
    if wanted(setup) == setup.instructions:
        return conversation
    return conversation.replace(setup=setup.replace(instructions=wanted(setup)))


def to_note(setup: Setup) -> tuple[str, str] | None:
    """Return the instructions that the model knows and those that it should, if a note is due.

    Notes stay in the history, so once there is one, each later prompt has to supersede it with another.
    """
    if (update := setup.update) is None:
        return None
    known = setup.instructions if update.noted is None else update.noted
    due = update.mode is Mode.APPEND or update.text == setup.instructions
    return (known, update.text) if due and known != update.text else None


def with_noted(setup: Setup, text: str | None) -> Setup:
    return setup if setup.update is None else setup.replace(update=setup.update.replace(noted=text))
