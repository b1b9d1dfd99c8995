"""Checks that each of a turn's options reaches the model, and refuses by name one that would not."""

from collections.abc import Sequence

from app.errors import Invalid
from app.providers import host_for, is_inline, traits, wire_for
from app.services.conversation.conversations import Conversation
from app.services.model_calls.targets import Targets, serving
from app.services.prefix.setup_changes import SetupChange
from app.services.turns.request import TurnRequest
from app.values.calls import CallOptions, Request
from app.values.json_access import member
from app.values.messages import Attachment, Document, Part
from app.values.prefix import Choices
from app.values.profile import Kind

_TWO_VALUES: dict[str, tuple[object, object]] = {
    "temperature": (0.25, 0.75),
    "top_p": (0.25, 0.75),
    "seed": (1, 2),
    "stop": (("a",), ("b",)),
}
"""Two values of each option that a wire format may leave out. If both give one body, it is left out."""


def refused(option: str, reason: str) -> Invalid:
    return Invalid("unsupported_setting", f"options.{option}: {reason}", param=f"options.{option}")


def check_model(conversation: Conversation, request: TurnRequest, targets: Targets) -> None:
    """Refuse an option that the session's model is known not to take."""
    prefix = conversation.prefix
    config, current = serving(conversation, on_fallback=conversation.on_fallback)
    kind = prefix.settings.kind if prefix else targets.provider(config).kind
    model = request.setup_change.model or (prefix.settings.model if prefix else conversation.setup.model)
    model, wire = model or targets.model(config), wire_for(kind)
    provider = targets.provider_of_kind(kind, config, current)
    choices = request.setup_change.choices or Choices()
    known = traits(kind, model, config.cache, provider)
    if choices.reasoning_effort not in (None, "none") and not known.takes_effort and wire.name == "anthropic":
        raise refused("reasoning_effort", f"{model} does not take this option. Leave it out.")
    try:
        settings = wire.settings(provider, model, known, choices, "", True)
    except Invalid as problem:
        if problem.code == "unsupported_setting":
            raise refused(problem.members["param"], problem.detail) from None
        raise

    empty = Request(settings, b"", (), b"")
    for option in request.options if kind is not Kind.SIMULATOR else ():
        pair = [CallOptions(request.sampling.replace(**{option: v})) for v in _TWO_VALUES.get(option, ())]
        if pair and wire.body(empty, pair[0]) == wire.body(empty, pair[1]):
            raise refused(option, f"{model} does not take this option with its other settings. Leave it out.")


def check_attachments(conversation: Conversation, parts: Sequence[Part], targets: Targets) -> None:
    """Refuse a link that the model could not read. A fallback gets a note, since no client chose it."""
    links = [part for part in parts if isinstance(part, Attachment) and not is_inline(part)]
    if not links or conversation.on_fallback:
        return
    config, _ = serving(conversation, on_fallback=False)
    kind = conversation.prefix.settings.kind if conversation.prefix else targets.provider(config).kind
    if link := next((link for link in links if not host_for(kind).fetches(link)), None):
        what, name = ("a document", repr(link.filename)) if isinstance(link, Document) else ("an image", "it")
        detail = f"input: this provider takes no link to {what}. Send {name} as a data URL."
        raise Invalid("unsupported_attachment", detail, param="input")


def check_tools(conversation: Conversation) -> None:
    """Refuse a demand for a tool that the session does not have."""
    choices, names = conversation.setup.choices, [tool.name for tool in conversation.tools]
    wanted = member(choices.tool_choice, "function", "name")
    if forces_a_call(choices) and (not names or wanted not in (None, *names)):
        raise refused("tool_choice", f"this session has no tool{f' {wanted!r}' if wanted else 's'}.")


def forces_a_call(choices: Choices) -> bool:
    return choices.tool_choice not in (None, "auto", "none")


def after_a_call(conversation: Conversation) -> SetupChange | None:
    """Return the change that lifts a forced tool choice once it is met, so that the model can answer."""
    choices = conversation.setup.choices
    return SetupChange(choices=choices.replace(tool_choice=None)) if forces_a_call(choices) else None
