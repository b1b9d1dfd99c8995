"""Says which field of a turn a provider's refusal is about. Pure functions."""

import re

from app.errors import Problem
from app.providers import Failure, ProviderError
from app.services.conversation.text_files import readable
from app.services.turns.request import TurnRequest
from app.values.messages import Text

_SPELLINGS = {
    "max_output_tokens": r"max_(output_|completion_)?tokens",
    "response_format": r"response_format|\.format|schema",
    "reasoning_effort": r"effort|thinking",
    "stop": r"\bstop",
}
"""What providers call an option, where that is not its own name."""


def explained(error: ProviderError, request: TurnRequest) -> Problem:
    """The error, naming the option or the attachment that the provider refused, if it says which."""
    for option in request.options if error.status == 400 else ():
        if re.search(_SPELLINGS.get(option, option), error.detail, re.IGNORECASE):
            return _naming(f"options.{option}", "the model refused this option", error)
    if error.failure is Failure.BAD_ATTACHMENT:
        given = request.input
        in_results = tuple(part for result in given.results for part in result.parts)
        for field, parts in (("input", given.parts), ("tool_results", in_results)):
            if kinds := {type(readable(part)) for part in parts} - {Text}:
                listed = " or ".join(sorted(kind.__name__.lower() for kind in kinds))
                return _naming(field, f"the model cannot take this {listed}", error)
    return error


def _naming(field: str, cause: str, error: ProviderError) -> Problem:
    return Problem(400, "provider_rejected", f"{field}: {cause}. {error.detail}", param=field)
