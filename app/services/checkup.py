"""What is wrong with a profile's files, or will cost more than it should. Nothing is stored or sent."""

from collections.abc import Mapping

from app.providers.errors import ProviderError
from app.providers.hosts.endpoints import api_key
from app.services import prompt
from app.services.core import Core
from app.services.profiles.files import lint, read_profile
from app.values.base import Value
from app.values.messages import text_tokens


class Checkup(Value):
    provider: str
    model: str
    static_tokens: int
    """An estimate."""
    warnings: tuple[str, ...]


async def check_profile(core: Core, name: str, environ: Mapping[str, str]) -> Checkup:
    """Raises NotFound or BrokenProfile."""
    files = read_profile(core.settings.home, name, core.toolsets.named)
    config, targets, folder = files.config, core.targets, f"profiles/{name}"
    provider, model = targets.provider(config), targets.model(config)
    target = await targets.of_profile(config)
    tokens = text_tokens(prompt.static_block(files.soul, files.context, files.skills))

    advice = []
    if targets.is_fallback(config):
        advice.append("has no provider, so it runs on the simulator, and only on loopback.")
    try:
        api_key(provider, environ)
    except ProviderError as error:
        advice.append(f"has no usable key here. {error}")
    if tokens < target.traits.min_tokens:
        advice.append(
            f"has a prompt of about {tokens:,} tokens, too short to cache: {model} needs "
            f"{target.traits.min_tokens:,}. Caching starts once tools and history make up the rest."
        )
    if target.rates is None and (config.budget.session_usd, config.budget.daily_usd) != (None, None):
        advice.append(f"has a [budget], but no price is known for {model}, so nothing counts. Add [prices].")

    warnings = (
        *files.warnings,
        *(f"{folder}/{finding}" for finding in lint(files)),
        *(f"{folder}: {text}" for text in advice),
    )
    return Checkup(provider.kind.value, model, tokens, warnings)
