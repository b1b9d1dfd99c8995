"""Describes each model and its cache, in one table that a profile's `[cache]` section overrides."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from app.providers.hosts.known import host_for
from app.providers.names import base_model, bedrock_id, is_renamed, may_be_on_azure, vendor_of, vendors_name
from app.values.base import Value
from app.values.prefix import RequestSettings
from app.values.profile import CacheConfig, Kind, ProviderConfig

_HOUR = 3600.0
CLAUDE_LIFETIME = 300.0
GPT_LIFETIME = 1800.0
"""The default lifetimes. A profile that states a longer one asks for the provider's higher-priced tier."""
CLAUDE_LONG_LIFETIME = _HOUR
GPT_LONG_LIFETIME = 12 * _HOUR
RETAINED_LIFETIME = 1800.0
"""How long OpenAI typically keeps an entry under `24h` retention. The day is only an upper limit."""
_RETAINED_AT_MOST = 24 * _HOUR
_IN_MEMORY_LIFETIME = 300.0
_LIFETIME_FIELDS = {"cache_control": "ttl", "prompt_cache_options": "ttl", "prompt_cache_retention": None}
LIFETIMES = {
    "5m": CLAUDE_LIFETIME,
    "30m": GPT_LIFETIME,
    "1h": CLAUDE_LONG_LIFETIME,
    "12h": GPT_LONG_LIFETIME,
    "in_memory": _IN_MEMORY_LIFETIME,
    "24h": RETAINED_LIFETIME,
}
"""The seconds that each `ttl` or retention policy of a request stands for."""


class Traits(Value):
    """What a model accepts and how its cache behaves. The defaults describe a self-hosted server."""

    lifetime: float | None = None
    """Seconds for which an idle entry is kept; None where only eviction removes it."""
    min_tokens: int = 0
    """The shortest prompt that is cached."""
    block_tokens: int = 128
    """How far below the previous prompt a full hit may be reported."""
    markers: bool = False
    whole_requests: bool = False
    """A request is sure to be read from cache only if it extends the whole of an earlier one."""
    binds_reasoning: bool = False
    """Reasoning is refused once anything before it has changed."""
    system_messages: bool = False
    """A system message may stand in the middle of a conversation."""
    takes_updates: bool = False
    """Tools and effort can be changed by an entry in the middle of a conversation."""
    static_lifetime: float | None = None
    """The lifetime that is asked for the static system block, if that is longer than `lifetime`."""
    reports_writes: bool = False
    """The provider reports cache writes, so a reply with no reads and no writes cached nothing."""
    takes_no_output: bool = True
    """In the Messages format, a model that reports writes accepts `max_tokens: 0`."""
    forced_tools: bool = True
    takes_effort: bool = True
    """In the Messages format, `output_config.effort` is accepted."""
    default_effort: str = "high"
    """The `output_config.effort` of a request that states none."""
    limits_schemas: bool = False
    """An output's schema may use only a part of JSON Schema."""
    cache_key: bool = False
    """The provider takes `prompt_cache_key`."""
    encrypts_reasoning: bool = False
    least_reasoning: Literal["none", "between_tools", "minimal", "low"] = "none"
    """The model's lowest setting, which a client's `reasoning_effort: "none"` gets."""
    extended_retention: bool = False
    """`prompt_cache_retention` can ask for up to a day, or for memory only."""
    asks_for_retention: bool = False
    retained: bool = False
    """The lifetime is only typical, and an idle entry may last for a day."""

    @property
    def bills_writes(self) -> bool:
        """Whether a write to the cache has a price of its own."""
        return self.markers or self.reports_writes

    @property
    def longest_lifetime(self) -> float | None:
        """The seconds after which a change that waits for an expired cache can be sure of one."""
        return _RETAINED_AT_MOST if self.retained else self.lifetime


_CLAUDE = Traits(CLAUDE_LIFETIME, 1024, 16, markers=True, reports_writes=True, limits_schemas=True)
_CLAUDE_5 = _CLAUDE.replace(min_tokens=512, system_messages=True, takes_updates=True)
_CLAUDE_BOUND = _CLAUDE_5.replace(binds_reasoning=True, forced_tools=False, least_reasoning="low")
_CLAUDE_MEDIUM = _CLAUDE_BOUND.replace(default_effort="medium")
_GPT = Traits(_IN_MEMORY_LIFETIME, 1024, system_messages=True, cache_key=True)
_GPT_REASONING = _GPT.replace(encrypts_reasoning=True)
_GPT_MARKED = _GPT_REASONING.replace(lifetime=GPT_LIFETIME, markers=True, reports_writes=True)
_GPT_6 = _GPT_MARKED.replace(takes_updates=True)
_RETAINED = {"lifetime": RETAINED_LIFETIME, "retained": True, "extended_retention": True}
_AT_A_CLOUD = {"system_messages": False, "takes_updates": False, "takes_no_output": False}
"""What Anthropic does not promise for Bedrock's InvokeModel and Vertex's rawPredict."""

# By vendor; the first pattern that matches the start of the normalised name wins.
_TABLE: dict[str, tuple[tuple[str, Traits], ...]] = {
    "anthropic": (
        (r"claude-(fable|mythos)-5-[1-9]\b", _CLAUDE_BOUND),
        (r"claude-sonnet-5-5\b", _CLAUDE_BOUND.replace(least_reasoning="between_tools")),
        (r"claude-sonnet-5-[6-9]\b", _CLAUDE_BOUND),
        (r"claude-opus-5-[5-9]\b", _CLAUDE_MEDIUM),
        (r"claude-haiku-5-[5-9]\b", _CLAUDE_MEDIUM.replace(forced_tools=True, least_reasoning="none")),
        (r"claude-(fable|mythos)-5\b", _CLAUDE_5.replace(least_reasoning="low", takes_updates=False)),
        (r"claude-opus-5\b", _CLAUDE_5),
        (r"claude-opus-4-8\b", _CLAUDE.replace(system_messages=True)),
        (r"claude-opus-4-7\b", _CLAUDE.replace(min_tokens=2048)),
        (r"claude-opus-4-[56]\b", _CLAUDE.replace(min_tokens=4096)),
        (r"claude-haiku-4-5\b", _CLAUDE.replace(min_tokens=4096, takes_effort=False)),
        (r"claude-(3|(opus|sonnet)-4(-[015]\b|-\d{8}|@|$))", _CLAUDE.replace(takes_effort=False)),
        (r"claude-", _CLAUDE),
        (
            r"simulator$",
            _CLAUDE.replace(min_tokens=0, system_messages=True, takes_updates=True, limits_schemas=False),
        ),
        (r"", Traits(markers=True)),
    ),
    "openai": (
        (r"gpt-6[.0-9]*-astra|gpt-6\.1-sol", _GPT_6.replace(least_reasoning="low")),
        (r"gpt-[6-9]\b", _GPT_6),
        (r"gpt-5\.[6-9]\b", _GPT_MARKED),
        (r"gpt-5\.5\b", _GPT_REASONING.replace(block_tokens=2048, lifetime=RETAINED_LIFETIME, retained=True)),
        (r"gpt-5[.0-9]*-chat", _GPT),
        (r"gpt-5-(mini|nano)", _GPT_REASONING.replace(least_reasoning="minimal")),
        (r"gpt-5\.\d-(mini|nano)", _GPT_REASONING),
        (r"gpt-5\.\d", _GPT_REASONING.replace(**_RETAINED)),
        (r"gpt-5(-\d|$)", _GPT_REASONING.replace(least_reasoning="minimal", **_RETAINED)),
        (r"gpt-5\b|o[134]\b", _GPT_REASONING.replace(least_reasoning="low")),
        (r"gpt-4\.1(-\d|$)", _GPT.replace(**_RETAINED)),
        (r"gpt-4", _GPT),
    ),
    "deepseek": ((r"", Traits(lifetime=3600.0, whole_requests=True)),),
    "google": ((r"gemini-", Traits(min_tokens=4096)),),
}


def default_model(kind: Kind) -> str:
    return host_for(kind).default_model


def traits(kind: Kind, model: str, cache: CacheConfig, provider: ProviderConfig | None = None) -> Traits:
    """Return a model's traits under a profile's settings. The lifetime is the one that is asked for."""
    base = base_model(provider, model) if provider else ""
    known = _with_cache_config(cache, kind, base or model, named=bool(base))
    if provider and known.extended_retention and not cache.lifetime and may_be_on_azure(provider, model):
        known = known.replace(lifetime=_IN_MEMORY_LIFETIME, retained=False)  # Azure retains only if asked to
    if provider and (asked := _lifetime_in(provider.extra, known)):
        retained = asked == RETAINED_LIFETIME and not known.bills_writes
        known = known.replace(lifetime=asked, retained=retained)
    return known.replace(static_lifetime=_static_lifetime(kind, known)) if known.static_lifetime else known


def long_lifetime(kind: Kind) -> float:
    """Return the seconds for which a cache entry is kept at the provider's higher price."""
    return GPT_LONG_LIFETIME if host_for(kind).wire == "responses" else CLAUDE_LONG_LIFETIME


def _static_lifetime(kind: Kind, known: Traits) -> float | None:
    """Return the static block's longer lifetime, or None if replies would not let its writes be priced."""
    longer = long_lifetime(kind)
    is_longer = (known.lifetime or 0) < min(known.static_lifetime or 0, longer)
    return longer if is_longer and known.markers and known.reports_writes else None


@lru_cache(maxsize=1024)
def known_traits(kind: Kind, model: str) -> Traits:
    host = host_for(kind)
    if host.vendor:
        known = _look_up(host.vendor, vendors_name(model))
        if (kind is Kind.BEDROCK or bedrock_id(model)) and vendors_name(model).startswith("claude-opus-4-7"):
            known = known.replace(min_tokens=4096)
        return known.replace(**_AT_A_CLOUD) if host.cloud else known
    if not host.aggregator:
        return Traits()
    vendor = model.strip().lower().lstrip("~").partition("/")[0]
    return _through_gateway(vendor, model).replace(markers=vendor == "anthropic")


def gpt_traits(settings: RequestSettings) -> Traits:
    """Return the traits that a session's model has as one of OpenAI's.

    A session from before revision 1 did not recognise a cloud's or a gateway's name, and must go on so.
    """
    if not settings.revision and is_renamed(Kind.OPENAI, settings.known_as):
        return Traits()
    return known_traits(Kind.OPENAI, settings.known_as)


@lru_cache(maxsize=1024)
def _with_cache_config(cache: CacheConfig, kind: Kind, model: str, *, named: bool) -> Traits:
    host, known = host_for(kind), known_traits(kind, model)
    # On a server of unknown make, a vendor's name for a model proves little unless more speaks for it.
    if not (host.vendor or host.aggregator) and (named or cache.markers or bedrock_id(model)):
        known = _through_gateway(vendor_of(model) or "", model)
    if bedrock_id(model) or model.endswith("-pro"):
        known = known.replace(takes_updates=False)
    known = known.replace(**cache.model_dump(include=set(Traits.__struct_fields__), exclude_none=True))
    stated = cache.lifetime or 0
    if stated and (host.wire != "responses" or stated <= _HOUR):  # the profile describes its provider
        known = known.replace(retained=False)
    if host.wire != "responses":
        asks_for_more = known.markers and stated > CLAUDE_LIFETIME
        return known.replace(lifetime=CLAUDE_LONG_LIFETIME) if asks_for_more else known
    if known.bills_writes and stated > GPT_LIFETIME:
        return known.replace(lifetime=GPT_LONG_LIFETIME)
    if known.retained and stated:
        return known.replace(lifetime=RETAINED_LIFETIME, asks_for_retention=known.extended_retention)
    return known


def _through_gateway(vendor: str, model: str) -> Traits:
    """Return a model's traits behind a Chat gateway, which may move system messages and not report writes."""
    return _look_up(vendor, vendors_name(model)).replace(
        system_messages=False, takes_updates=False, reports_writes=False, markers=False
    )


def _lifetime_in(extra: Mapping[str, Any], known: Traits) -> float | None:
    """Return the lifetime that a profile's `extra` asks for, or None."""
    for field, member in _LIFETIME_FIELDS.items():
        if field == "prompt_cache_retention" and known.bills_writes:
            continue  # only an upper limit for these models, whose longer lifetime costs more
        value = extra.get(field)
        if lifetime := LIFETIMES.get(str(value.get(member) if isinstance(value, dict) else value)):
            return lifetime
    return None


def _look_up(vendor: str, name: str) -> Traits:
    return next((row for pattern, row in _TABLE.get(vendor, ()) if re.match(pattern, name)), Traits())
