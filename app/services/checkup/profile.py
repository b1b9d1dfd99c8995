"""Finds what is wrong with a profile's files, or will cost too much. It stores nothing and calls no model."""

from collections.abc import Iterator, Mapping

from app.providers import ProviderError, base_model, host_for, hosts_spelling, vendor_of, wire_for
from app.providers.hosts.auth import api_key
from app.services import prompt
from app.services.checkup.clouds import cloud_errors
from app.services.checkup.users import about_users
from app.services.conversation import updates
from app.services.core import Core
from app.services.model_calls.targets import Target, Targets, with_fallback
from app.services.profiles.files.lint import lint
from app.services.profiles.files.reader import read_profile
from app.values.base import Value, dumps_text
from app.values.messages import text_tokens
from app.values.prefix import Choices
from app.values.profile import ProfileConfig, UsersConfig


class Checkup(Value):
    provider: str
    model: str
    static_tokens: int
    """The estimated size of the static block."""
    warnings: tuple[str, ...]
    errors: tuple[str, ...]
    """What would make calls fail, although the files are valid."""
    target: Target
    users: UsersConfig


async def check_profile(core: Core, name: str, environ: Mapping[str, str]) -> Checkup:
    """Read a profile and list its warnings. Raises NotFound or BrokenProfile."""
    files = read_profile(core.settings.home, name, core.toolsets.named)
    config, targets, folder = files.config, core.targets, f"profiles/{name}"
    provider = targets.provider(config)
    model = hosts_spelling(provider, targets.model(config), targets.model(config))
    target = await targets.of_profile(config)
    tokens = text_tokens(prompt.static_block(files.soul, files.context, files.skills))

    advice = []
    if targets.lacks_provider(config):
        advice.append("has no provider, so it runs on the simulator, and only on loopback.")
    if tokens < target.traits.min_tokens:
        advice.append(
            f"has a prompt of about {tokens:,} tokens, too short to cache: {model} needs "
            f"{target.traits.min_tokens:,}. Caching starts once tools and history make up the rest."
        )
    advice += _about_the_model(config, target, model, environ)
    advice += await _unpriced(targets, config, *(config.models or ()))
    if (review := config.review) and (review.model or review.provider):
        changes = {"model": review.model or config.model, "provider": review.provider or config.provider}
        reviewer = config.model_copy(update=changes | {"prices": None})
        advice += (f"for its reviews, {text}" for text in await _unpriced(targets, reviewer))
    if config.fallback is not None:
        other = with_fallback(config, config.fallback)
        found = _about_the_model(other, await targets.of_profile(other), targets.model(other), environ)
        unpriced = await _unpriced(targets, other, table="fallback.prices")
        advice += (f"on its fallback, {text}" for text in (*found, *unpriced))
    advice += about_users(config)

    warnings = (
        *files.warnings,
        *(f"{folder}/{finding}" for finding in lint(files)),
        *(f"{folder}: {text}" for text in advice),
    )
    errors = tuple(f"{folder}: {text}" for text in await cloud_errors(core, config))
    return Checkup(provider.kind.value, model, tokens, warnings, errors, target, config.users)


async def _unpriced(targets: Targets, config: ProfileConfig, *others: str, table: str = "") -> list[str]:
    """Warn of the profile's model and of any of these `others`, if its budget would refuse them."""
    kind, named = targets.provider(config).kind, (targets.model(config), *others)
    return [
        f"has a [budget], but no price is known for {model}, so its calls are refused. "
        f"Add [{table or f'model_prices.{dumps_text(model)}'}], "
        "with input and output in dollars per million tokens."
        for model in dict.fromkeys(named)
        if config.budget.has_caps and (await targets.describe(config, config, kind, model)).rates is None
    ]


def _about_the_model(
    config: ProfileConfig, target: Target, model: str, environ: Mapping[str, str]
) -> Iterator[str]:
    provider, traits, stated = target.provider, target.traits, config.cache.lifetime
    if not host_for(provider.kind).cloud:
        try:
            api_key(provider, environ)
        except ProviderError as error:
            yield f"has no usable key here. {error}"
    elif config.cache.diagnostics:
        yield "asks for cache diagnostics, which the clouds do not give."
    claude = vendor_of(base_model(provider, model) or model) == "anthropic"
    if claude and not traits.markers and "cache_control" not in provider.extra:
        yield f"sends no cache markers, so {model} caches nothing. Set markers = true under [cache]."
    if stated and traits.lifetime and stated != traits.lifetime:
        yield (
            f"has a [cache] lifetime that the provider does not promise. "
            f"It keeps a prompt for {traits.lifetime / 60:g} minutes, and that is what counts."
        )
    if config.cache.static_lifetime and not traits.static_lifetime:
        yield f"has a static_lifetime, but {model} has no longer lifetime to give the static block alone."
    wire, wanted = wire_for(provider.kind), updates.wanted(config, Choices())
    appends = wire.settings(provider, model, traits, Choices(), "", True, wanted).appends
    if "tools" in wanted and "tools" not in appends:
        yield f"would append tool updates, but {model} takes none, so they wait for a boundary."
    if "effort" in wanted and "effort" not in appends:
        why = "[provider] extra sets no usual effort" if traits.takes_updates else f"{model} takes none"
        yield f"would append effort updates, but {why}, so each change of effort is a break."
    if target.rates and target.rates.assumed_from:
        yield f"has no price for {model}, so that of {target.rates.assumed_from} is used. Add [prices]."
