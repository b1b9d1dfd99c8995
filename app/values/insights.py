"""The ledger as the console reads it. A figure that no call reported is None, never zero."""

from collections.abc import Iterable

from app.values.base import Value
from app.values.calls import Purpose, Usage
from app.values.parity import Cause, Excerpt, Verdict


class Totals(Value):
    calls: int = 0
    input_tokens: float | None = None
    """Of the calls that reported their cached tokens, so that a silent provider is not counted as a miss."""
    cached_tokens: float | None = None
    cost_usd: float | None = None
    saved_usd: float | None = None
    """Negative where writing the cache cost more than reading it saved."""

    @property
    def hit_rate(self) -> float | None:
        return (self.cached_tokens or 0) / self.input_tokens if self.input_tokens else None


class Loss(Value):
    breaks: int = 0
    tokens: float | None = None
    usd: float | None = None


class Period(Value):
    start: float
    totals: Totals
    losses: dict[Cause, Loss]


class SessionLoss(Value):
    session_id: str
    profile: str
    user: str | None
    loss: Loss


class Booking(Value):
    """One call of the ledger."""

    id: int
    session_id: str | None
    turn_id: str | None
    profile: str
    epoch: int
    purpose: Purpose
    model: str
    at: float
    usage: Usage
    cause: Cause | None
    lost_tokens: int | None
    lost_usd: float | None
    verdict: Verdict | None
    excerpt: Excerpt | None


def sum_totals(parts: list[Totals]) -> Totals:
    return Totals(
        sum(part.calls for part in parts),
        _known_sum(part.input_tokens for part in parts),
        _known_sum(part.cached_tokens for part in parts),
        _known_sum(part.cost_usd for part in parts),
        _known_sum(part.saved_usd for part in parts),
    )


def sum_losses(parts: list[Loss]) -> Loss:
    if not parts:
        return Loss(0, 0, 0)
    return Loss(
        sum(part.breaks for part in parts),
        _known_sum(part.tokens for part in parts),
        _known_sum(part.usd for part in parts),
    )


def _known_sum(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None
