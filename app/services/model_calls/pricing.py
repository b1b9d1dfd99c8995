"""Prices a call from its own request and reply. Pure functions."""

from app.providers import Rates
from app.services.model_calls.targets import Target
from app.values.calls import Mode, Usage
from app.values.messages import text_tokens
from app.values.rollouts import Cost


def as_served(target: Target, usage: Usage) -> Target:
    """Return the request's target with the rates of the model and the mode that the reply names."""
    if usage.substitute:
        target = target.replace(model=usage.substitute, rates=_rates_of(usage.substitute, target))
    return target.under(usage.mode.over(target.mode))


def priced(usage: Usage, target: Target) -> tuple[Usage, float | None]:
    """Return the usage with its cost and its billed mode, and what the call would have cost with no cache.

    Where the provider says what it charged, that is the cost. What the cache saved is at list prices.
    """
    rates = as_served(target, usage).rates
    billed = usage.replace(mode=rates.billed_mode() if rates else Mode(), passes=())
    if rates is None or (costs := _costs(usage, target, rates)) is None:
        return billed, None
    listed, uncached = costs
    if usage.cost_usd is None:
        return billed.replace(cost_usd=listed), uncached
    return billed, max(usage.cost_usd + uncached - listed, 0)


def base_cost(shared_tokens: int, usage: Usage, served: Target) -> float | None:
    """Return the price of a call's reply, and of reading its tools and its profile's prompt from cache.

    That is the part of the cost which the version decides. It leaves out the history and any cache miss, so
    versions compare fairly whether their sessions are long or new, warm, cold or just rebuilt.
    """
    counts = Usage(shared_tokens, shared_tokens, 0, usage.output_tokens, units=usage.units)
    return served.rates.cost(counts) if served.rates else None


def lost_cost(lost: int, prompt: Usage, served: Target) -> float | None:
    """Return what a call paid for `lost` tokens of its prompt, above what reading them would have cost.

    They begin where the cached part ends, so they are the first to be written, and long-lived writes precede
    short-lived ones.
    """
    if served.rates is None:
        return None
    tier = served.rates.tier(prompt.input_tokens or lost)
    written = min(lost, prompt.cache_write_tokens or 0)
    paid = tier.writing(written, prompt.long_write_tokens) + (lost - written) * tier.input
    return (paid - lost * tier.cached) / 1e6


def note_cost(target: Target, note: str) -> Cost:
    """Estimate what the note of an `append` refresh costs, since a provider counts only whole requests."""
    tokens = text_tokens(note)
    written = Usage(tokens, 0, tokens if target.traits.markers else 0, 0)
    return Cost(tokens, target.rates.cost(written) if target.rates else None)


def _costs(usage: Usage, target: Target, served: Rates) -> tuple[float, float] | None:
    """Return the cost with and without the cache. Each run of a model has that model's rates."""
    if not usage.passes:
        return served.costs(usage)
    cost = uncached = served.units_cost(usage.units)
    for run in usage.passes:
        rates = _rates_of(run.model, target) or served
        rates = rates.under(Mode(inference_geo=served.mode.inference_geo) if run.advises else served.mode)
        if not run.free and (costs := rates.costs(run.usage)):
            cost, uncached = cost + costs[0], uncached + costs[1]
    return cost, uncached


def _rates_of(model: str | None, target: Target) -> Rates | None:
    """Return the rates of a model that took part in the call. One with no price counts as the call's own."""
    own = target.rates
    other = target.rates_of(model) if model and model != target.model else None
    return other.replace(mode=own.mode, long_lived=own.long_lived) if other and own else other or own
