"""What each model's cache does, in one table that a profile's `[cache]` section overrides."""

import re
from functools import lru_cache

from app.providers.hosts.known import host_for
from app.values.base import Value
from app.values.profile import CacheConfig, Kind

CLAUDE_LIFETIME = 300.0
GPT_LIFETIME = 1800.0
"""The default lifetimes. A profile that states a longer one asks for the provider's dearer tier."""


class Traits(Value):
    """The defaults describe a self-hosted server."""

    lifetime: float | None = None
    """Seconds for which an idle entry is kept; None where only eviction removes it."""
    min_tokens: int = 0
    """The shortest prompt that is cached."""
    block_tokens: int = 128
    """How far below the previous prompt a full hit may be reported."""
    markers: bool = False
    binds_reasoning: bool = False
    """Reasoning is refused once anything before it has changed."""
    system_messages: bool = False
    """A system message may stand in the middle of a conversation."""
    reports_writes: bool = False
    """No tokens read and none written means that nothing was cached."""
    forced_tools: bool = True
    cache_key: bool = False
    """The provider takes `prompt_cache_key`."""
    encrypts_reasoning: bool = False


_CLAUDE = Traits(CLAUDE_LIFETIME, 1024, 16, markers=True, reports_writes=True)
_CLAUDE_5 = _CLAUDE.replace(min_tokens=512, system_messages=True)
_CLAUDE_BOUND = _CLAUDE_5.replace(binds_reasoning=True, forced_tools=False)
_GPT = Traits(300.0, 1024, system_messages=True, cache_key=True)
_GPT_REASONING = _GPT.replace(encrypts_reasoning=True)
_GPT_MARKED = _GPT_REASONING.replace(lifetime=GPT_LIFETIME, markers=True, reports_writes=True)

# By vendor; the first pattern that matches the start of the normalised name wins.
_TABLE: dict[str, tuple[tuple[str, Traits], ...]] = {
    "anthropic": (
        (r"claude-(fable|mythos)-5-[1-9]\b", _CLAUDE_BOUND),
        (r"claude-(opus|sonnet)-5-[5-9]\b", _CLAUDE_BOUND),
        (r"claude-haiku-5-[5-9]\b", _CLAUDE_BOUND.replace(forced_tools=True)),
        (r"claude-(fable|mythos|opus)-5\b", _CLAUDE_5),
        (r"claude-opus-4-8\b", _CLAUDE.replace(system_messages=True)),
        (r"claude-opus-4-7\b", _CLAUDE.replace(min_tokens=2048)),
        (r"claude-(opus-4-[56]|haiku-4-5)\b", _CLAUDE.replace(min_tokens=4096)),
        (r"claude-", _CLAUDE),
        (r"simulator$", _CLAUDE.replace(min_tokens=0, system_messages=True)),
        (r"", Traits(markers=True)),
    ),
    "openai": (
        (r"gpt-(5\.[6-9]|[6-9])\b", _GPT_MARKED),
        (r"gpt-5\.5\b", _GPT_REASONING.replace(block_tokens=2048)),
        (r"gpt-5[.0-9]*-chat", _GPT),
        (r"gpt-5\b|o[134]\b", _GPT_REASONING),
        (r"gpt-4", _GPT),
    ),
    "deepseek": ((r"", Traits(lifetime=3600.0)),),
    "google": ((r"gemini-", Traits(min_tokens=4096)),),
}


def default_model(kind: Kind) -> str:
    return host_for(kind).default_model


def normalise_model(kind: Kind, model: str) -> str:
    """The name that models are compared by. A vendor's own prefix goes; an aggregator's stays."""
    name, vendor = model.strip().lower(), host_for(kind).vendor
    return name.removeprefix(f"{vendor}/") if vendor else name


@lru_cache(maxsize=1024)
def traits(kind: Kind, model: str, cache: CacheConfig) -> Traits:
    overrides = cache.model_dump(include=set(Traits.__struct_fields__), exclude_none=True)
    return known_traits(kind, model).replace(**overrides)


@lru_cache(maxsize=1024)
def known_traits(kind: Kind, model: str) -> Traits:
    host, name = host_for(kind), normalise_model(kind, model)
    if not host.aggregator:
        return _row(host.vendor or "", name)
    vendor, _, name = name.lstrip("~").partition("/")
    # OpenRouter spells Claude's versions with a dot, and may move a system message to the front.
    if vendor == "anthropic":
        return _row(vendor, name.replace(".", "-")).replace(system_messages=False, reports_writes=False)
    return _row(vendor, name).replace(system_messages=False, reports_writes=False, markers=False)


def _row(vendor: str, name: str) -> Traits:
    return next((row for pattern, row in _TABLE.get(vendor, ()) if re.match(pattern, name)), Traits())
