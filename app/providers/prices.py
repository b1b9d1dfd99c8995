"""Finds a model's prices and context window, in genai-prices' bundled data or in the profile."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from app.providers.hosts.known import SIMULATOR_MODEL, host_for
from app.providers.models import CLAUDE_LIFETIME, EXTENDED_RETENTION, GPT_LIFETIME, Traits, long_lifetime
from app.providers.names import base_model, bedrock_id, normalise_model, vendor_of, vendors_name
from app.values.base import Value
from app.values.calls import Usage
from app.values.profile import Kind, Prices, ProviderConfig

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_PriceList = tuple[dict[str, Any], Callable[[datetime], bool] | None]
_SIMULATOR_WINDOW = 200_000
_CLAUDE_VERSION = re.compile(r"(.*claude-[a-z]+-\d[-.])(\d)")


class Tier(Value):
    """The prices, in dollars per million tokens, of a call whose prompt is longer than `above` tokens."""

    input: float
    cached: float
    cache_write: float
    output: float
    long_write: float
    """The price of a write with the longer lifetime. It equals `cache_write` if all writes ask for that."""
    above: int = -1


class Tariff(Value):
    tiers: tuple[Tier, ...]
    """The tier for the longest prompts comes first."""
    applies: Callable[[datetime], bool] | None = None
    """Says whether these prices hold at a time, since some start on a date or hold for part of the day."""


class Rates(Value):
    tariffs: tuple[Tariff, ...]
    """The first tariff that applies is used, and the last one always applies."""
    assumed_from: str | None = None
    """The model whose prices these are, where the model itself is not listed."""

    def cost(self, usage: Usage) -> float | None:
        """Return a call's cost in dollars. Tokens not reported as read or written cost the input price."""
        return self._price(usage, usage.cached_tokens or 0, usage.cache_write_tokens or 0)

    def uncached_cost(self, usage: Usage) -> float | None:
        return self._price(usage, 0, 0)

    def tier(self, prompt_tokens: int) -> Tier:
        tariff = next(t for t in self.tariffs if t.applies is None or t.applies(datetime.now(UTC)))
        return next(tier for tier in tariff.tiers if prompt_tokens > tier.above)

    def _price(self, usage: Usage, cached: int, written: int) -> float | None:
        prompt, output = usage.input_tokens, usage.output_tokens
        if prompt is None or output is None:
            return None
        tier = self.tier(prompt)
        plain = max(prompt - cached - written, 0)
        long_lived = min(usage.long_write_tokens or 0, written)
        writes = (written - long_lived) * tier.cache_write + long_lived * tier.long_write
        return (plain * tier.input + cached * tier.cached + writes + output * tier.output) / 1e6


def context_window(kind: Kind, model: str, provider: ProviderConfig | None = None) -> int | None:
    if normalise_model(kind, model) == SIMULATOR_MODEL:
        return _SIMULATOR_WINDOW
    return next(
        (found.context_window for found, _ in _listings(kind, model, provider) if found.context_window), None
    )


def rates(
    kind: Kind,
    model: str,
    override: Prices | None,
    lifetime: float | None,
    provider: ProviderConfig | None = None,
) -> Rates | None:
    """Return a model's prices, or None if they are unknown.

    `provider` says which model a name stands for, and its `extra` may ask for a costlier speed or tier.
    """
    vendor = vendor_of((provider and base_model(provider, model)) or model)
    long_lived = (lifetime or 0) > (GPT_LIFETIME if vendor == "openai" else CLAUDE_LIFETIME)
    if override is not None:
        cached = override.input if override.cached is None else override.cached
        written = override.input if override.cache_write is None else override.cache_write
        long_price = (
            override.input * _long_write_factor(kind) if written > override.input and not long_lived else 0
        )
        return _flat(Tier(override.input, cached, written, override.output, max(long_price, written)))
    if normalise_model(kind, model) == SIMULATOR_MODEL:
        return _flat(Tier(3.0, 0.3, 6.0 if long_lived else 3.75, 15.0, 6.0))
    listing, assumed = next(_listings(kind, model, provider), (None, False))
    if listing is None:
        return None
    listed = _price_lists(listing, provider.extra if provider else {})
    if any(prices.get("input_mtok") is None for prices, _ in listed):
        return None
    long_write = (
        _long_write_factor(kind) if host_for(kind).wire == "responses" or vendor == "anthropic" else None
    )
    tariffs = tuple(Tariff(_tiers(p, long_write, long_lived=long_lived), when) for p, when in listed)
    return Rates(tariffs, listing.id if assumed else None)


def longer_lifetime(kind: Kind, traits: Traits, now: Rates) -> tuple[float, Rates] | None:
    """Return the longer cache lifetime that could be asked for, with its prices, or None if there is none."""
    if traits.extended_retention:
        return (EXTENDED_RETENTION, now) if traits.lifetime != EXTENDED_RETENTION else None
    lifetime, factor = long_lifetime(kind), _long_write_factor(kind)
    if (traits.lifetime or 0) >= lifetime or now.tier(0).cache_write <= now.tier(0).input:
        return None
    tariffs = (
        tariff.replace(tiers=tuple(tier.replace(cache_write=tier.input * factor) for tier in tariff.tiers))
        for tariff in now.tariffs
    )
    return lifetime, now.replace(tariffs=tuple(tariffs))


def _long_write_factor(kind: Kind) -> float:
    """Return the price of a long-lived cache write over that of input, which the price data may lack."""
    return 2.5 if host_for(kind).wire == "responses" else 2.0


def _price_lists(listing: ModelInfo, extra: Mapping[str, Any]) -> list[_PriceList]:
    """Return a model's price lists, each with the times at which it holds. Earlier ones take precedence."""

    def read(prices: ModelPrice, times: Any = None) -> _PriceList:
        given = {key: price for key, price in vars(prices).items() if price is not None}
        return given, times.active if times else None

    if isinstance(listing.prices, list):
        usual = [read(dated.prices, dated.constraint) for dated in reversed(listing.prices)]
        usual.append(read(listing.prices[0].prices))
    else:
        usual = [read(listing.prices)]
    variants = [
        read(variant.prices, variant.constraint)
        for variant in listing.price_variants or ()
        if all(extra.get(key) == value for key, value in variant.when.items())
    ]
    return [(usual[0][0] | prices, times) for prices, times in variants if prices] + usual


def _flat(tier: Tier) -> Rates:
    return Rates((Tariff((tier,)),))


def _tiers(prices: dict[str, Any], long_write: float | None, *, long_lived: bool) -> tuple[Tier, ...]:
    def tier(above: int) -> Tier:
        def at(key: str, otherwise: float) -> float:
            price: Any = prices.get(key)
            if hasattr(price, "tiers"):
                price = next((t.price for t in reversed(price.tiers) if above >= t.start), price.base)
            return otherwise if price is None else float(price)

        plain = at("input_mtok", 0)
        written = longer = at("cache_write_mtok", plain)
        if long_write and written > plain:
            longer = at("cache_write_1h_mtok", plain * long_write)
        read, output = at("cache_read_mtok", plain), at("output_mtok", 0)
        return Tier(plain, read, longer if long_lived else written, output, longer, above)

    starts = {step.start for price in prices.values() for step in getattr(price, "tiers", ())}
    return tuple(tier(above) for above in sorted({-1, *starts}, reverse=True))


def _listings(kind: Kind, model: str, provider: ProviderConfig | None) -> Iterator[tuple[ModelInfo, bool]]:
    """Yield the price data's entries for a model, best first, each with whether it is another model's."""
    host, base = host_for(kind), base_model(provider, model) if provider else ""
    name, cloud = normalise_model(kind, base or model), bedrock_id(base or model)
    places = [("aws", cloud)] if cloud else []
    if host.price_list:
        places.append((host.price_list, name))
    if base or cloud or host.vendor:
        places.append((vendor_of(name) or "", vendors_name(name)))
    yield from ((found, False) for place in places if (found := _listing(*place)))
    for price_list, listed_as in places:
        yield from (
            (found, True) for other in _relatives(listed_as) if (found := _listing(price_list, other))
        )


def _relatives(name: str) -> list[str]:
    """Return the Claude models that an unlisted one is assumed to cost the same as, nearest first."""
    version = _CLAUDE_VERSION.fullmatch(name.replace("-mythos-", "-fable-"))
    return [f"{version[1]}{minor}" for minor in range(int(version[2]), 0, -1)] if version else []


@lru_cache(maxsize=1024)
def _listing(price_list: str, name: str) -> ModelInfo | None:
    if not price_list:
        return None
    from genai_prices.data_snapshot import get_snapshot  # a third of a second that most starts never need

    providers = get_snapshot().providers
    provider = next(provider for provider in providers if provider.id == price_list)
    return provider.find_model(name, all_providers=providers)
