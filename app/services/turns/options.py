"""A turn's options reach the model or are refused by name. None is dropped in silence."""

from app.errors import Invalid
from app.providers import traits, wire_for
from app.providers.wires.base import member
from app.services.conversation.conversations import Conversation
from app.services.model_calls.targets import Targets, serving
from app.services.prefix.setup_changes import SetupChange
from app.services.turns.request import TurnRequest
from app.values.calls import CallOptions, Request
from app.values.prefix import Choices
from app.values.profile import Kind

_PROBES: dict[str, tuple[object, object]] = {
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
    try:
        settings = wire.settings(provider, model, traits(kind, model, config.cache), choices, "", True)
    except Invalid as problem:
        if problem.code == "unsupported_setting":
            raise refused(problem.members["param"], problem.detail) from None
        raise

    empty = Request(settings, b"", (), b"")
    for option in request.options if kind is not Kind.SIMULATOR else ():
        probes = [CallOptions(request.sampling.replace(**{option: v})) for v in _PROBES.get(option, ())]
        if probes and wire.body(empty, probes[0]) == wire.body(empty, probes[1]):
            raise refused(option, f"{model} does not take this option with its other settings. Leave it out.")


def check_tools(conversation: Conversation) -> None:
    """Refuse a demand for a tool that the session does not have."""
    choices, names = conversation.setup.choices, [tool.name for tool in conversation.pinned.pin.tools]
    wanted = member(choices.tool_choice, "function", "name")
    if forces_a_call(choices) and (not names or wanted not in (None, *names)):
        raise refused("tool_choice", f"this session has no tool{f' {wanted!r}' if wanted else 's'}.")


def forces_a_call(choices: Choices) -> bool:
    return choices.tool_choice not in (None, "auto", "none")


def after_a_call(conversation: Conversation) -> SetupChange | None:
    """Lift a demand for a tool call once it is met, or the model could never answer."""
    choices = conversation.setup.choices
    return SetupChange(choices=choices.replace(tool_choice=None)) if forces_a_call(choices) else None
