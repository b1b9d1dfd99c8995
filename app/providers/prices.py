"""What a call costs and how much fits in it, from genai-prices' bundled data or the profile."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from app.providers.hosts.known import SIMULATOR_MODEL, host_for
from app.providers.models import CLAUDE_LIFETIME, GPT_LIFETIME, normalise_model
from app.values.base import Value
from app.values.calls import Usage
from app.values.profile import Kind, Prices

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_SIMULATOR_WINDOW = 200_000


class Tier(Value):
    """Dollars per million tokens, for a whole call whose prompt is longer than `above` tokens."""

    input: float
    cached: float
    cache_write: float
    output: float
    above: int = -1


class Tariff(Value):
    tiers: tuple[Tier, ...]
    """Longest prompts first."""
    applies: Callable[[datetime], bool] | None = None
    """Some prices start on a date, or hold for part of the day."""


class Rates(Value):
    tariffs: tuple[Tariff, ...]
    """The first that applies holds; the last always does."""

    def cost(self, usage: Usage) -> float | None:
        """Tokens that the provider did not report as read or written cost the plain input price."""
        return self._price(usage, usage.cached_tokens or 0, usage.cache_write_tokens or 0)

    def uncached_cost(self, usage: Usage) -> float | None:
        return self._price(usage, 0, 0)

    def _price(self, usage: Usage, cached: int, written: int) -> float | None:
        prompt, output = usage.input_tokens, usage.output_tokens
        if prompt is None or output is None:
            return None
        tariff = next(t for t in self.tariffs if t.applies is None or t.applies(datetime.now(UTC)))
        tier = next(tier for tier in tariff.tiers if prompt > tier.above)
        plain = max(prompt - cached - written, 0)
        prompt_cost = plain * tier.input + cached * tier.cached + written * tier.cache_write
        return (prompt_cost + output * tier.output) / 1e6


def context_window(kind: Kind, model: str) -> int | None:
    name = normalise_model(kind, model)
    if name == SIMULATOR_MODEL:
        return _SIMULATOR_WINDOW
    listing = _listing(kind, name)
    return listing.context_window if listing else None


@lru_cache(maxsize=1024)
def rates(kind: Kind, model: str, override: Prices | None, lifetime: float | None) -> Rates | None:
    if override is not None:
        cached = override.input if override.cached is None else override.cached
        written = override.input if override.cache_write is None else override.cache_write
        return _flat(Tier(override.input, cached, written, override.output))
    name = normalise_model(kind, model)
    gpt = host_for(kind).vendor == "openai"
    long_lived = (lifetime or 0) > (GPT_LIFETIME if gpt else CLAUDE_LIFETIME)
    if name == SIMULATOR_MODEL:
        return _flat(Tier(3.0, 0.3, 6.0 if long_lived else 3.75, 15.0))
    listing = _listing(kind, name)
    if listing is None:
        return None
    if isinstance(listing.prices, list):
        listed = [(p.prices, p.constraint.active if p.constraint else None) for p in reversed(listing.prices)]
        listed.append((listing.prices[0].prices, None))
    else:
        listed = [(listing.prices, None)]
    if any(vars(prices).get("input_mtok") is None for prices, _ in listed):
        return None
    # The data has no long-lived writes for these: OpenAI's cost 2.5 times the input, Claude's twice.
    long_write = 2.5 if gpt else 2.0 if "claude" in name else None
    return Rates(tuple(Tariff(_tiers(p, long_write if long_lived else None), when) for p, when in listed))


def _flat(tier: Tier) -> Rates:
    return Rates((Tariff((tier,)),))


def _tiers(listed: ModelPrice, long_write: float | None) -> tuple[Tier, ...]:
    prices = vars(listed)

    def tier(above: int) -> Tier:
        def at(key: str, otherwise: float) -> float:
            price: Any = prices.get(key)
            if hasattr(price, "tiers"):
                price = next((t.price for t in reversed(price.tiers) if above >= t.start), price.base)
            return otherwise if price is None else float(price)

        plain = at("input_mtok", 0)
        written = at("cache_write_mtok", plain)
        if long_write and written > plain:
            written = at("cache_write_1h_mtok", plain * long_write)
        return Tier(plain, at("cache_read_mtok", plain), written, at("output_mtok", 0), above)

    starts = {step.start for price in prices.values() for step in getattr(price, "tiers", ())}
    return tuple(tier(above) for above in sorted({-1, *starts}, reverse=True))


@lru_cache(maxsize=1024)
def _listing(kind: Kind, name: str) -> ModelInfo | None:
    price_list = host_for(kind).price_list
    if price_list is None:
        return None
    from genai_prices.data_snapshot import get_snapshot  # a third of a second that most starts never need

    providers = get_snapshot().providers
    provider = next(provider for provider in providers if provider.id == price_list)
    return provider.find_model(name, all_providers=providers)
