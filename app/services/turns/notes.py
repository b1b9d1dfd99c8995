"""Estimates what the note of an `append` refresh costs."""

from app.services.model_calls.targets import Target
from app.values.calls import Usage
from app.values.messages import text_tokens
from app.values.rollouts import Cost


def note_cost(target: Target, note: str) -> Cost:
    """Return the note's cost, worked out from its size, since a provider counts only whole requests."""
    tokens = text_tokens(note)
    written = Usage(tokens, 0, tokens if target.traits.markers else 0, 0)
    return Cost(tokens, target.rates.cost(written) if target.rates else None)
