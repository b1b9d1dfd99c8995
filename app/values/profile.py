"""A profile's settings, and the immutable version that reading its files gives."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from app.values.base import Value

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|s|m|h|d)", value.strip())
    if match is None:
        raise ValueError('must be a duration such as "90s", "5m" or "1h"')
    return float(match[1]) * _SECONDS[match[2]]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(parse_duration)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Kind(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"
    OPENAI_COMPATIBLE = "openai-compatible"
    OPENROUTER = "openrouter"
    DEEPSEEK = "deepseek"
    SIMULATOR = "simulator"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ProviderConfig(Section):
    kind: Kind
    base_url: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    api_key_env: str | None = None
    context_window: int | None = Field(None, gt=0)
    max_output_tokens: int = Field(4096, gt=0)
    extra: dict[str, Any] = {}
    headers: dict[str, str] = {}
    timeout: Seconds = 600
    """The longest silence from the provider."""
    retries: int = Field(2, ge=0, le=10)


class CacheConfig(Section):
    """What is None here comes from the table of models."""

    lifetime: Seconds | None = None
    keep_warm_pings: int = Field(0, ge=0)
    diagnostics: bool = False
    min_tokens: int | None = Field(None, ge=0)
    block_tokens: int | None = Field(None, gt=0)
    markers: bool | None = None
    binds_reasoning: bool | None = None
    system_messages: bool | None = None


class CompactionConfig(Section):
    threshold: float = Field(0.75, gt=0, le=1)


class ReviewConfig(Section):
    every_turns: int = Field(10, gt=0)
    model: str | None = None
    provider: ProviderConfig | None = None
    notifications: Literal["off", "on", "verbose"] = "on"
    max_steps: int = Field(8, gt=0)


class ResetConfig(Section):
    idle: Seconds | None = None
    daily_at: str | None = None


class McpConfig(Section):
    command: tuple[str, ...] = ()
    url: str | None = None
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    """Variables of the service's environment that the child process gets."""
    token_env: str | None = None
    """The variable that holds a bearer token for `url`."""
    timeout: Seconds = 60


class Prices(Section):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None


class Budget(Section):
    session_usd: Dollars | None = None
    daily_usd: Dollars | None = None
    """For all of a tenant's sessions on this profile, in one UTC day."""


class ProfileConfig(Section):
    model: str | None = None
    timezone: str = "UTC"
    toolsets: tuple[str, ...] = ()
    tool_updates: Literal["boundary", "between_turns"] = "boundary"
    max_steps: int = Field(25, gt=0)
    max_result_chars: int = Field(50_000, ge=200)
    publish: Literal["auto", "refresh"] = "auto"
    turn_clock: bool = True
    session_id_in_prompt: bool = False
    absorb_drift: bool = True
    tenants: tuple[str, ...] | None = None
    models: tuple[str, ...] | None = None
    provider: ProviderConfig | None = None
    cache: CacheConfig = CacheConfig()
    compaction: CompactionConfig = CompactionConfig()
    review: ReviewConfig | None = None
    reset: ResetConfig | None = None
    mcp: dict[str, McpConfig] = {}
    prices: Prices | None = None
    budget: Budget = Budget()


class Skill(Value):
    name: str
    description: str
    body: str
    """SKILL.md after its front matter."""
    files: dict[str, str] = {}
    """Supporting text files, by their path inside the skill's folder."""


class ProfileFiles(Value):
    """A profile's folder, read and normalised."""

    config: ProfileConfig
    soul: str
    context: dict[str, str]
    """Context files by their path inside the profile, in name order."""
    skills: tuple[Skill, ...]
    warnings: tuple[str, ...] = ()


class Version(Value):
    profile: str
    id: str
    config: ProfileConfig
    static: str
    """The rendered static block, so that a later release rolls back to the same bytes."""
    skills: tuple[Skill, ...] = ()
