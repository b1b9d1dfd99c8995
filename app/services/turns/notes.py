"""What the note of an `append` refresh costs."""

from app.services.model_calls.targets import Target
from app.values.calls import Usage
from app.values.messages import text_tokens
from app.values.rollouts import Cost


def note_cost(target: Target, note: str) -> Cost:
    """A provider counts a request as a whole, so the note's share of it is worked out from its size."""
    tokens = text_tokens(note)
    written = Usage(tokens, 0, tokens if target.traits.markers else 0, 0)
    return Cost(tokens, target.rates.cost(written) if target.rates else None)
