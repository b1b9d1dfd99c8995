"""Works out where a conversation's requests go, and what is known about that model."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from cachetools import LRUCache

from app import providers
from app.errors import Invalid, Problem
from app.providers import Rates, Traits
from app.services.conversation.conversations import Conversation
from app.values.base import Value, loads
from app.values.calls import Mode
from app.values.profile import (
    CacheConfig,
    FallbackConfig,
    Kind,
    Prices,
    ProfileConfig,
    ProviderConfig,
)

_OF_A_MODEL = {"min_tokens", "block_tokens", "markers", "binds_reasoning", "system_messages", "takes_updates"}


class Target(Value):
    """A model at a provider, with its addresses, cache rules, limits and prices."""

    provider: ProviderConfig
    model: str
    """The name in its normalised spelling."""
    endpoints: dict[str, str]
    """Addresses by their digest, which is all that a session stores of one."""
    traits: Traits
    window: int | None
    max_output_tokens: int
    rates: Rates | None
    rates_of: Callable[[str], Rates | None]
    """Gives the rates of another model at the same provider, such as an advisor."""
    known_model: bool
    """Whether its name comes from the profile or a price list, and not only from a client."""

    @property
    def mode(self) -> Mode:
        return self.rates.mode if self.rates else Mode()

    def under(self, mode: Mode) -> "Target":
        """Return the target with the rates of a call that is served in this mode."""
        if self.rates is None or self.rates.mode == mode:
            return self
        return self.replace(rates=self.rates.under(mode))

    def route(self, affinity: str, current: str | None) -> list[str]:
        """List the endpoints in the order to try them. Removing one moves only its own sessions."""
        if len(self.endpoints) == 1:
            return list(self.endpoints)
        return sorted(self.endpoints, key=lambda each: (each != current, _digest(affinity + each)))


def serving(conversation: Conversation, *, on_fallback: bool) -> tuple[ProfileConfig, ProfileConfig]:
    """Return the pinned and the current settings, with the fallback's model and provider if it is in use."""
    pinned, current = conversation.pinned_version.config, conversation.current_version.config
    if not on_fallback or current.fallback is None:
        return pinned, current
    return with_fallback(pinned, current.fallback), with_fallback(current, current.fallback)


def with_model(config: ProfileConfig, model: str | None, provider: ProviderConfig | None) -> ProfileConfig:
    """Put another model or provider in the settings. `[prices]` and the cache's rules do not follow to it."""
    other = config.model_copy(
        update={"model": model or config.model, "provider": provider or config.provider}
    )
    if (_kind(other), other.model) == (_kind(config), config.model):
        return other
    cache = CacheConfig(**config.cache.model_dump(exclude_unset=True, exclude=_OF_A_MODEL))
    return other.model_copy(update={"cache": cache, "prices": None})


def with_fallback(config: ProfileConfig, fallback: FallbackConfig) -> ProfileConfig:
    """Put the fallback in the settings, with its own cache rules and prices if it states any."""
    other = with_model(config, fallback.model, fallback.provider)
    # An entry for a model that the profile's own provider serves states that provider's price.
    void = [config.model, *(config.models or ())] if _kind(other) is not _kind(config) else []
    names = {name.lower() for name in (*void, fallback.prices and other.model) if name}
    listed = {name: price for name, price in config.model_prices.items() if name.lower() not in names}
    stated = {"cache": fallback.cache or other.cache, "prices": fallback.prices or other.prices}
    return other.model_copy(update=stated | {"model_prices": listed})


def _kind(config: ProfileConfig) -> Kind | None:
    return config.provider.kind if config.provider else None


@lru_cache(maxsize=512)
def _mode_in(fields: str) -> Mode:
    return Mode.of(loads(fields).get)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class Targets:
    def __init__(self, environ: Mapping[str, str], default_model: str | None) -> None:
        self._default_model = default_model
        self._from_environment = providers.providers_in(environ)
        self._known: LRUCache[tuple[str, str, Kind, str, bool], Target] = LRUCache(512)

    def provider(self, config: ProfileConfig) -> ProviderConfig:
        """Return the provider that a new session would get."""
        return config.provider or self._from_environment[0]

    def lacks_provider(self, config: ProfileConfig) -> bool:
        """Whether the profile runs on the simulator for want of any provider."""
        return config.provider is None and self._from_environment[0].kind is Kind.SIMULATOR

    def model(self, config: ProfileConfig) -> str:
        return config.model or self._default_model or providers.default_model(self.provider(config).kind)

    def provider_of_kind(self, kind: Kind, *configs: ProfileConfig) -> ProviderConfig:
        for config in configs:
            for provider in [config.provider] if config.provider else self._from_environment:
                if provider.kind is kind:
                    return provider
        raise Problem(
            502,
            "provider_not_configured",
            f"This session runs on a provider of kind {kind}, which is no longer configured. "
            "Configure it again, or refresh the session.",
        )

    def uses(self, config: ProfileConfig) -> Iterator[tuple[str, ProviderConfig, str]]:
        """Yield each model that the settings name, with its key and each provider that it may go to."""
        provider = self.provider(config)
        own = [("model", self.model(config)), *(("models", name) for name in config.models or ())]
        yield from ((key, provider, model) for key, model in own)
        tables = {"fallback": config.fallback, "review": config.review, "judge": config.judge}
        for table, other in tables.items():
            if other and (other.provider or other.model):
                for model in [other.model] if other.model else [model for _, model in own]:
                    yield f"{table}.model", other.provider or provider, model

    def limits_models(self, config: ProfileConfig) -> bool:
        """Whether there is any model that a client may not name."""
        return config.models is not None or self.provider(config).kind is Kind.BEDROCK

    def offers(self, config: ProfileConfig, kind: Kind, model: str) -> bool:
        """Whether a client may name the model. On Bedrock, the name decides where the request may go."""
        if config.models is None:
            provider = self.provider(config)
            if Kind.BEDROCK not in (kind, provider.kind):
                return True
            own = providers.geography(provider, self.model(config))
            return providers.geography(provider, model) in ("", own)
        offered = {providers.normalise_model(kind, name) for name in (self.model(config), *config.models)}
        return providers.normalise_model(kind, model) in offered

    def check_model(self, config: ProfileConfig, kind: Kind, model: str) -> None:
        if not self.offers(config, kind, model):
            offered = ", ".join((self.model(config), *(config.models or ())))
            advice = f"Use one of: {offered}."
            if config.models is None:
                advice = f"Bedrock could process it outside the geography of {offered}. List it in `models`."
            raise Invalid("model_not_allowed", f"model: this profile does not offer {model!r}. {advice}")

    async def of(self, conversation: Conversation) -> Target:
        """Return the session's target. The address follows the live profile, and the rest its own version."""
        pinned, current = conversation.pinned_version, conversation.current_version
        settings = conversation.pinned.settings
        key = (pinned.id, current.id, settings.kind, settings.model, settings.on_fallback)
        if (target := self._known.get(key)) is None:
            configs = serving(conversation, on_fallback=settings.on_fallback)
            target = await self.describe(*configs, settings.kind, settings.model)
            self._known[key] = target
        return target.under(_mode_in(settings.fields))

    async def of_profile(self, config: ProfileConfig) -> Target:
        """Return the target that a new session would get, on the profile's own model."""
        return await self.describe(config, config, self.provider(config).kind, self.model(config))

    async def describe(self, pinned: ProfileConfig, current: ProfileConfig, kind: Kind, model: str) -> Target:
        """Build a model's target: the address and prices from `current`, and the rest from `pinned`."""
        connection = self.provider_of_kind(kind, current, pinned)
        provider = self.provider_of_kind(kind, pinned, current)
        if connection.region:
            # The live region sets the price, and a session may still use an ARN that only its version names.
            provider = provider.model_copy(update={"region": connection.region})
            bases = connection.base_models | provider.base_models
            connection = connection.model_copy(update={"base_models": bases})
        traits = providers.traits(kind, model, pinned.cache, provider)
        prices = self._prices(current, kind, model)
        if prices is None and (current.model, self.provider(current).kind) != (pinned.model, kind):
            prices = self._prices(pinned, kind, model)
        # The first lookup loads the price list, which would stall the event loop.
        listed_window = await asyncio.to_thread(providers.context_window, kind, model, provider)
        rates = await asyncio.to_thread(providers.rates, kind, model, prices, traits.lifetime, provider)
        if rates is None and current.budget.has_caps and current.prices:
            # Or a client could escape the budget by naming a model that has no price.
            rates = providers.rates(kind, model, current.prices, None)
        window = provider.context_window or listed_window
        max_output = provider.max_output_tokens
        if (
            window is not None
            and max_output >= window // 2
            and "max_output_tokens" not in provider.model_fields_set
        ):
            max_output = max(window // 4, 1)
        named = self.offers(pinned.model_copy(update={"models": pinned.models or ()}), kind, model)

        @lru_cache(maxsize=16)
        def rates_of(other: str) -> Rates | None:
            return providers.rates(kind, other, self._prices(current, kind, other), traits.lifetime, provider)

        return Target(
            provider=connection,
            model=providers.normalise_model(kind, model),
            endpoints={_digest(address.rstrip("/")): address for address in providers.endpoints(connection)},
            traits=traits,
            window=window,
            max_output_tokens=max_output,
            rates=rates,
            rates_of=rates_of,
            known_model=named or listed_window is not None,
        )

    def _prices(self, config: ProfileConfig, kind: Kind, model: str) -> Prices | None:
        """Return the prices that the profile states for this model."""
        own = {self.model(config): config.prices} if self.provider(config).kind is kind else {}
        wanted = providers.normalise_model(kind, model)
        stated = (*config.model_prices.items(), *own.items())
        return next((p for name, p in stated if providers.normalise_model(kind, name) == wanted), None)
