"""Finds a model's prices and context window, in genai-prices' bundled data or in the profile."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from app.providers.hosts.known import SIMULATOR_MODEL, host_for
from app.providers.models import CLAUDE_LIFETIME, GPT_LIFETIME, Traits, long_lifetime
from app.providers.names import base_model, bedrock_id, normalise_model, vendor_of, vendors_name
from app.values.base import Value
from app.values.calls import Mode, Unit, Usage
from app.values.profile import Kind, Prices, ProviderConfig

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_SIMULATOR_WINDOW = 200_000
_CLAUDE_VERSION = re.compile(r"(.*claude-[a-z]+-\d[-.])(\d)")
_PRICED_BY_REGION = re.compile(r"claude-[a-z]+-(4-[6-9]|[5-9])\b")
_US_FACTOR = 1.1
"""What Claude's tokens cost with `inference_geo = "us"`, from version 4.6. The price data lacks it."""
_DEARER_IN_A_REGION = re.compile(r"claude-[a-z]+-(4-[5-9]|[5-9])\b")
_REGIONAL_FACTOR = 1.1
"""What Claude's tokens cost at a cloud's endpoints other than the global one, from version 4.5."""
_SHORT_WRITE_FACTOR = 1.25


class Tier(Value):
    """The prices of one call's tokens, in dollars per million."""

    input: float
    cached: float
    cache_write: float
    """The price of a write with the lifetime that is asked for, which is one of the next two."""
    short_write: float
    long_write: float
    output: float

    def writing(self, tokens: int, long_lived: int | None) -> float:
        """Return the millionths of a dollar for writes. `long_lived` is None if the reply gave no split."""
        if long_lived is None:
            return tokens * self.cache_write
        long_lived = min(long_lived, tokens)
        return (tokens - long_lived) * self.short_write + long_lived * self.long_write


_SIMULATOR_PRICES = Tier(3.0, 0.3, 3.75, 3.75, 6.0, 15.0)


class Rates(Value):
    """A model's prices for requests that ask for one mode and one cache lifetime."""

    listing: ModelInfo | None
    stated: Tier | None
    """The profile's own prices, which hold for the mode of its `extra` and replace the listed ones."""
    extra: dict[str, Any]
    """The profile's `extra`, by whose fields the price data may choose other prices."""
    mode: Mode
    usual_lifetime: float
    """The longest cache lifetime, in seconds, whose writes have the lower price."""
    long_factor: float | None
    """The price of a long-lived write over that of input, where the price data lacks it."""
    by_region: bool
    long_lived: bool = False
    assumed_from: str | None = None
    """The model whose prices these are, where the model itself is not listed."""
    regional: bool = False
    """Whether a cloud's regional endpoint serves it, and the listed prices are the global ones."""

    def under(self, mode: Mode) -> Rates:
        """Return the rates of a call that is served in this mode."""
        return self if mode == self.mode else self.replace(mode=mode)

    def lasting(self, lifetime: float | None) -> Rates:
        """Return the rates of a request that asks for this cache lifetime."""
        return self.replace(long_lived=(lifetime or 0) > self.usual_lifetime)

    def cost(self, usage: Usage) -> float | None:
        """Return the dollars for these counts. Tokens that were neither read nor written count as input."""
        return costs[0] if (costs := self.costs(usage)) else None

    def costs(self, usage: Usage) -> tuple[float, float] | None:
        """Return the dollars for these counts, and what they would have been with no cache."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        size = usage.prompt.input_tokens or usage.input_tokens
        tier, cached, written = self.tier(size), usage.cached_tokens or 0, usage.cache_write_tokens or 0
        writes = tier.writing(written, usage.long_write_tokens)
        prompt = max(usage.input_tokens - cached - written, 0) * tier.input + cached * tier.cached + writes
        rest = usage.output_tokens * tier.output / 1e6 + self.units_cost(usage.units, size)
        return prompt / 1e6 + rest, usage.input_tokens * tier.input / 1e6 + rest

    def units_cost(self, units: dict[Unit, int], prompt_tokens: int = 0) -> float:
        """Return the dollars for searches, and for audio above the price of as much text."""
        if not units or self.listing is None:
            return 0
        listed = self._listed(self.mode, prompt_tokens)
        plain, output = listed.get("input_mtok", 0), listed.get("output_mtok", 0)
        each = {
            Unit.WEB_SEARCH: listed.get("web_searches_kcount", 0) / 1e3,
            Unit.FILE_SEARCH: listed.get("storage_searches_kcount", 0) / 1e3,
            Unit.AUDIO_INPUT: (listed.get("input_audio_mtok", plain) - plain) / 1e6,
            Unit.AUDIO_OUTPUT: (listed.get("output_audio_mtok", output) - output) / 1e6,
        }
        return sum(count * each[unit] for unit, count in units.items())

    def tier(self, prompt_tokens: int) -> Tier:
        """Return the prices of a call with a prompt of this size, as they are now."""
        if (tier := self.stated) is None:
            tier = self._listed_tier(self.mode, prompt_tokens)
        elif self.listing is not None and self.mode != (own := Mode.of(self.extra.get)):
            # Another mode moves the stated prices in the proportion in which it moves the listed ones.
            then, now = self._listed_tier(own, prompt_tokens), self._listed_tier(self.mode, prompt_tokens)
            prices = ([getattr(one, name) for one in (tier, now, then)] for name in Tier.__struct_fields__)
            tier = Tier(*(price * (new / old) if old else price for price, new, old in prices))
        return tier.replace(cache_write=tier.long_write) if self.long_lived else tier

    def billed_mode(self) -> Mode:
        """Return the parts of the mode that change this model's prices."""
        variants = (self.listing and self.listing.price_variants) or ()
        priced = {pair for variant in variants if vars(variant.prices) for pair in variant.when.items()}
        if self.by_region:
            priced.add(("inference_geo", "us"))
        return Mode.of(lambda name: value if (name, value := getattr(self.mode, name)) in priced else None)

    def _listed_tier(self, mode: Mode, prompt_tokens: int) -> Tier:
        listed = self._listed(mode, prompt_tokens)
        plain = listed.get("input_mtok", 0)
        short = long = listed.get("cache_write_mtok", plain)
        if self.long_factor and short > plain:
            long = listed.get("cache_write_1h_mtok", plain * self.long_factor)
        return Tier(
            plain, listed.get("cache_read_mtok", plain), short, short, long, listed.get("output_mtok", 0)
        )

    def _listed(self, mode: Mode, prompt_tokens: int) -> dict[str, float]:
        """Return the price data's prices by its own names. They may depend on the date and the hour."""
        assert self.listing is not None
        served = {"speed": mode.speed or "", "service_tier": mode.service_tier or "", "inference_geo": ""}
        factor = _US_FACTOR if self.by_region and mode.inference_geo == "us" else 1
        factor *= _REGIONAL_FACTOR if self.regional else 1
        return {
            name: _at_size(price, prompt_tokens) * (factor if name.endswith("_mtok") else 1)
            for name, price in vars(self.listing.get_prices(datetime.now(UTC), self.extra | served)).items()
            if price is not None
        }


def _at_size(price: Any, prompt_tokens: int) -> float:
    if hasattr(price, "tiers"):
        price = next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base)
    return float(price)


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

    `lifetime` is the profile's own, for which `override` states the price of a write. `provider` says which
    model a name stands for, and its `extra` may ask for a costlier speed or tier.
    """
    name = (provider and base_model(provider, model)) or model
    vendor, extra = vendor_of(name), dict(provider.extra) if provider else {}
    usual, factor = GPT_LIFETIME if vendor == "openai" else CLAUDE_LIFETIME, _long_write_factor(kind)
    stated = _stated(override, factor, long_lived=(lifetime or 0) > usual) if override else None
    listing, assumed, at_a_cloud = None, False, host_for(kind).cloud
    if normalise_model(kind, model) == SIMULATOR_MODEL:
        stated = stated or _SIMULATOR_PRICES
    else:
        listing, assumed = next(_listings(kind, model, provider), (None, False))
    if listing and vars(listing.get_prices(datetime.now(UTC))).get("input_mtok") is None:
        listing = None
    if listing is None and stated is None:
        return None
    return Rates(
        listing,
        stated,
        extra,
        Mode.of(extra.get),
        usual_lifetime=usual,
        long_factor=factor if host_for(kind).wire == "responses" or vendor == "anthropic" else None,
        by_region=bool(_PRICED_BY_REGION.match(vendors_name(name))) and not (at_a_cloud or bedrock_id(name)),
        assumed_from=listing.id if listing and assumed and not stated else None,
        regional=bool(
            listing and _is_regional(kind, model, name, provider) and "regional." not in listing.id
        ),
    ).lasting(lifetime)


def _is_regional(kind: Kind, model: str, base: str, provider: ProviderConfig | None) -> bool:
    """Whether a cloud charges more for the model than at its global endpoint."""
    if not _DEARER_IN_A_REGION.match(vendors_name(base)):
        return False
    if kind is Kind.VERTEX:
        return provider is not None and provider.region != "global"
    cloud_id = bedrock_id(model) or bedrock_id(base)
    return not cloud_id.startswith("global.") if cloud_id else kind is Kind.BEDROCK


def longer_lifetime(kind: Kind, traits: Traits, now: Rates) -> tuple[float, Rates] | None:
    """Return the longer cache lifetime that could be asked for, with its prices, or None if there is none."""
    if traits.cache_key and not traits.bills_writes:
        return None  # before GPT-5.6, no request can ask for more than is usual
    lifetime, tier = long_lifetime(kind), now.tier(0)
    if (traits.lifetime or 0) >= lifetime or tier.long_write <= tier.cache_write:
        return None
    return lifetime, now.lasting(lifetime)


def _long_write_factor(kind: Kind) -> float:
    """Return the price of a long-lived cache write over that of input, which the price data may lack."""
    return 2.5 if host_for(kind).wire == "responses" else 2.0


def _stated(prices: Prices, long_factor: float, *, long_lived: bool) -> Tier:
    """Complete a profile's prices. A write with the other lifetime gets the vendors' usual surcharge."""
    cached = prices.input if prices.cached is None else prices.cached
    short = long = prices.input if prices.cache_write is None else prices.cache_write
    if long_lived:
        short = min(short, prices.input * _SHORT_WRITE_FACTOR)
    elif short > prices.input:
        long = max(long, prices.input * long_factor)
    return Tier(prices.input, cached, short, short, long, prices.output)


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
