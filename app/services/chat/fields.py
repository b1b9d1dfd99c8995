"""Which of a request's other fields reach the provider. Pure functions."""

import re

from app.providers import Wire
from app.services.chat.request import ChatRequest
from app.values.profile import ProfileConfig
from app.values.turns import Turn

NEED_LEAVE = frozenset(
    {
        *("provider", "models", "route", "plugins", "transforms", "service_tier", "speed", "inference_geo"),
        *("store", "prompt_cache_retention", "cache_salt", "safety_identifier", "reasoning", "thinking"),
    }
)
"""Well-known fields that change a call's route, price or privacy. Any field can be given leave."""
_PER_CALL = frozenset(
    {
        "top_k",
        "min_p",
        "repetition_penalty",
        "repeat_penalty",
        "service_tier",
        "metadata",
        "safety_identifier",
    }
)
"""No provider's cache depends on these."""


def with_fields(request: ChatRequest, wire: Wire, config: ProfileConfig) -> ChatRequest:
    """The request with the fields that are carried in their places. Its `fields` are those that are not."""
    if not request.fields:
        return request
    carried = {k: v for k, v in request.fields.items() if k in wire.takes or k in config.client_fields}
    return request.replace(
        choices=request.choices.replace(
            extra={k: v for k, v in sorted(carried.items()) if k not in _PER_CALL}
        ),
        sampling=request.sampling.replace(extra={k: v for k, v in carried.items() if k in _PER_CALL}),
        fields={k: v for k, v in request.fields.items() if k not in carried},
    )


def to_try_without(turn: Turn, optional: set[str]) -> set[str]:
    """The fields to leave out of a request that the provider rejected, to find out whether they are why.

    Those that the provider's message spells are tried first, so that the others can stay.
    """
    error = turn.error
    if error is None or error.code != "provider_rejected" or turn.outcome.message_range is not None:
        return set()
    return optional & set(re.findall(r"\w+", error.detail)) or optional
