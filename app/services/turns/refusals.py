"""Says which field of a turn a provider's refusal is about. Pure functions."""

from app.errors import Problem
from app.providers import Failure, ProviderError
from app.services.conversation import repairs
from app.services.conversation.text_files import readable
from app.services.turns.request import TurnRequest
from app.values.messages import Part, Text
from app.values.turns import TurnInput

_OPTION_IN_FIELD = {
    ("max_tokens",): "max_output_tokens",
    ("max_completion_tokens",): "max_output_tokens",
    ("stop_sequences",): "stop",
    ("text", "format"): "response_format",
    ("output_config", "format"): "response_format",
    ("reasoning", "effort"): "reasoning_effort",
    ("output_config", "effort"): "reasoning_effort",
}
"""The body fields that the wire formats put an option in, where that is not the option's own name."""


def explained(error: ProviderError, request: TurnRequest) -> Problem:
    """Return the error, naming the option or attachment that its `param`, its code or a probe has shown."""
    field = error.shown_to_be or named_field(error, request)
    if field is None:
        return error.detached()
    kinds = attached(request.input).get(field)
    cause = f"the model cannot take this {kinds}" if kinds else "the model refused this option"
    return Problem(400, "provider_rejected", f"{field}: {cause}. {error.detail}", param=field)


def named_field(error: ProviderError, request: TurnRequest) -> str | None:
    """Return the field of the turn that the error itself points to."""
    if option := named_option(error, request):
        return f"options.{option}"
    fields = list(attached(request.input)) if error.failure is Failure.BAD_ATTACHMENT else []
    return fields[0] if len(fields) == 1 else None


def named_option(error: ProviderError, request: TurnRequest) -> str | None:
    path = error.param if error.failure is Failure.REJECTED else ()
    option = _OPTION_IN_FIELD.get(path[:2]) or _OPTION_IN_FIELD.get(path[:1]) or "".join(path[:1])
    return option if option in request.options else None


def attached(given: TurnInput) -> dict[str, str]:
    """Return what each field of a turn has attached, such as `{"input": "document or image"}`."""
    fields = {"input": given.parts, "tool_results": [part for each in given.results for part in each.parts]}
    kinds = {field: {type(readable(part)) for part in parts} - {Text} for field, parts in fields.items()}
    return {f: " or ".join(sorted(kind.__name__.lower() for kind in kinds[f])) for f in fields if kinds[f]}


def without_attachments(given: TurnInput, field: str) -> TurnInput:
    def as_text(parts: tuple[Part, ...]) -> tuple[Part, ...]:
        return tuple(p if isinstance(p, Text) else repairs.placeholder(p) for p in map(readable, parts))

    if field == "input":
        return given.replace(parts=as_text(given.parts))
    return given.replace(results=tuple(each.replace(content=as_text(each.parts)) for each in given.results))
