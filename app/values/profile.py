"""A profile's settings, and the immutable version that reading its files gives.

Stored settings are validated again when loaded, so no check here may depend on the machine.
"""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from app.values import profile_checks as checks
from app.values.base import Value
from app.values.messages import CLIENT, SKILL_VIEW, Tool
from app.values.tool_definitions import TOOL_NAME, of_an_object, with_type

BUILT_IN_TOOLSETS = ("memory", "skills")

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|s|m|h|d)", value.strip())
    if match is None:
        raise ValueError('must be a duration such as "90s", "5m" or "1h"')
    return float(match[1]) * _SECONDS[match[2]]


def format_duration(seconds: float) -> str:
    """Write a duration as `parse_duration` reads it, in whole hours or minutes if that leaves no rest."""
    seconds = round(seconds, 3)
    unit = next((unit for unit in "hm" if seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.12g}{unit}"


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Seconds = Annotated[float, Field(gt=0, le=3650 * 86400, allow_inf_nan=False), BeforeValidator(parse_duration)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Name = Annotated[str, AfterValidator(checks.name)]
Variable = Annotated[str, AfterValidator(checks.variable)]
Argument = Annotated[str, AfterValidator(checks.argument)]
BaseUrl = Annotated[str, AfterValidator(checks.base_url)]
SecureUrl = Annotated[str, AfterValidator(checks.secure_url)]
HeaderName = Annotated[str, AfterValidator(checks.header_name)]
HeaderValue = Annotated[str, AfterValidator(checks.header_value)]
ExtraName = Annotated[str, AfterValidator(checks.extra_name)]
Json = Annotated[Any, AfterValidator(checks.json_value)]


def _tool_name(name: str) -> str:
    if not re.fullmatch(TOOL_NAME, name):
        raise ValueError("must be named with 1 to 64 letters, digits, hyphens or underscores")
    return name


def _server_name(name: str) -> str:
    if name.lower() in (*BUILT_IN_TOOLSETS, CLIENT, SKILL_VIEW):
        raise ValueError("is the name of a built-in source of tools; give the server another")
    return _tool_name(name)


ToolName = Annotated[str, AfterValidator(_tool_name)]
ServerName = Annotated[str, AfterValidator(_server_name)]


class Kind(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"
    OPENAI_COMPATIBLE = "openai-compatible"
    OPENROUTER = "openrouter"
    DEEPSEEK = "deepseek"
    BEDROCK = "bedrock"
    VERTEX = "vertex"
    SIMULATOR = "simulator"


_CLOUD_VARIABLES = {
    Kind.BEDROCK: (
        *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    ),
    Kind.VERTEX: ("GOOGLE_APPLICATION_CREDENTIALS",),
}
"""The variables in which each cloud finds the service's credentials, if the profile names none."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: object, info: ValidationInfo) -> object:
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and kind not in (bool, bool | None):
            raise ValueError("cannot be true or false")
        return value


class ProviderConfig(Section):
    kind: Kind
    base_url: Annotated[tuple[BaseUrl, ...], BeforeValidator(_listed)] = ()
    region: Annotated[str, AfterValidator(checks.region)] | None = None
    project: Annotated[str, AfterValidator(checks.project)] | None = None
    api_key_env: Variable | None = None
    key_header: Annotated[str, AfterValidator(checks.key_header)] | None = None
    """The header that carries the key, in place of the host's usual one."""
    base_models: dict[Name, Name] = {}
    """The model that a name of the provider's, such as a deployment's, stands for."""
    context_window: int | None = Field(default=None, gt=0)
    max_output_tokens: int = Field(default=4096, gt=0)
    extra: dict[ExtraName, Json] = {}
    headers: dict[HeaderName, HeaderValue] = {}
    timeout: Seconds = 600
    """The longest silence from the provider."""
    retries: int = Field(default=2, ge=0, le=10)

    @field_validator("max_output_tokens")
    @classmethod
    def _leaves_room_for_input(cls, tokens: int, info: ValidationInfo) -> int:
        window = info.data.get("context_window")
        if window is not None and tokens >= window:
            raise ValueError(f"must be below context_window ({window}), which also holds the prompt")
        return tokens

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if self.kind is Kind.OPENAI_COMPATIBLE and not self.base_url:
            raise ValueError('needs a base_url, such as "http://localhost:8080/v1", for this kind')
        return self

    @model_validator(mode="after")
    def _has_its_place_in_the_cloud(self) -> Self:
        is_cloud, is_vertex = self.kind in _CLOUD_VARIABLES, self.kind is Kind.VERTEX
        if is_cloud and self.region is None:
            raise ValueError(f'needs a region, such as "{"global" if is_vertex else "us-east-1"}"')
        if is_vertex and self.project is None:
            raise ValueError("needs a project: the id of the Google Cloud project that pays")
        if self.region and not is_cloud:
            raise ValueError('has a region, which goes with the kinds "bedrock" and "vertex"')
        if self.project and not is_vertex:
            raise ValueError('has a project, which goes with the kind "vertex"')
        if is_cloud and self.key_header:
            raise ValueError("has a key_header, but the clouds take a key only as a bearer token")
        if is_cloud and not self.api_key_env and not all(map(checks.is_secure, self.base_url)):
            raise ValueError("needs an https base_url, since the service's cloud credentials would go there")
        return self

    @property
    def secret_variables(self) -> tuple[str, ...]:
        """The variables that hold the provider's credentials, other than a vendor's usual one."""
        return (self.api_key_env,) if self.api_key_env else _CLOUD_VARIABLES.get(self.kind, ())


class CacheConfig(Section):
    """The `[cache]` settings. One that is None comes from the table of models."""

    lifetime: Seconds | None = None
    static_lifetime: Seconds | None = None
    """The lifetime of the block that all of a profile's sessions share."""
    keep_warm: Literal["fixed", "auto"] = "fixed"
    keep_warm_pings: int = Field(default=0, ge=0)
    """The pings in each pause. Under `auto` it is a cap, and only if the profile states it."""
    diagnostics: bool = False
    keys: int = Field(default=8, ge=1, le=10_000)
    """Over how many values of `prompt_cache_key` a tenant's sessions are spread."""
    min_tokens: int | None = Field(default=None, ge=0)
    block_tokens: int | None = Field(default=None, gt=0)
    markers: bool | None = None
    binds_reasoning: bool | None = None
    system_messages: bool | None = None
    takes_updates: bool | None = None


class CompactionConfig(Section):
    threshold: float = Field(default=0.75, gt=0, le=1)
    when_idle: int | None = Field(default=None, gt=0)
    """The fewest tokens at which an idle session is summarised."""


class ReviewConfig(Section):
    every_turns: int = Field(default=10, gt=0)
    model: Name | None = None
    provider: ProviderConfig | None = None
    notifications: Literal["off", "on", "verbose"] = "on"
    max_steps: int = Field(default=8, gt=0)


class JudgeConfig(Section):
    """The model that compares replies in a rehearsal. A setting that is None is taken from the profile."""

    model: Name | None = None
    provider: ProviderConfig | None = None


class ResetConfig(Section):
    idle: Seconds | None = None
    daily_at: Annotated[str, BeforeValidator(checks.time_of_day)] | None = None
    """HH:MM in the profile's time zone."""


class McpConfig(Section):
    command: tuple[Argument, ...] = ()
    url: Annotated[str, AfterValidator(checks.http_url)] | None = None
    env: dict[Variable, Argument] = {}
    pass_env: tuple[Variable, ...] = ()
    """Variables of the service's environment that the child process gets."""
    token_env: Variable | None = None
    """The variable that holds a bearer token for `url`."""
    timeout: Seconds = 60
    tools: tuple[str, ...] | None = None
    """The only tools that are offered, by the server's own names. None: all."""
    approve: Literal["destructive"] | tuple[str, ...] = ()
    """The tools that wait for a person's approval. "destructive" stands for every tool that is not
    annotated as read-only or harmless, and is implied if a name here matches none of the server's tools."""
    send_identity: bool = False

    @field_validator("approve", mode="before")
    @classmethod
    def _names_tools(cls, given: object) -> object:
        if given != "destructive" and not isinstance(given, list | tuple):
            raise ValueError('must be "destructive" or a list of tool names')
        return given

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs exactly one of command and url")
        if self.command and not self.command[0].strip():
            raise ValueError("needs a program as the first item of command")
        if self.command and self.token_env:
            raise ValueError("has token_env, which goes with url; a command takes pass_env")
        if self.url and (self.env or self.pass_env):
            raise ValueError("has env or pass_env, which go with command; a url takes token_env")
        return self


class ClientToolConfig(Section):
    """A tool that the client runs, for clients such as a browser, which send no definitions."""

    description: str = ""
    parameters: Annotated[dict[str, Json], AfterValidator(of_an_object)] = {}

    def named(self, name: str) -> Tool:
        return Tool(name, self.description, with_type(self.parameters))


class Prices(Section):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None


class FallbackConfig(Section):
    """The `[fallback]` settings. One that is None is taken from the profile."""

    model: Name | None = None
    provider: ProviderConfig | None = None
    cache: CacheConfig | None = None
    prices: Prices | None = None

    @model_validator(mode="after")
    def _leads_elsewhere(self) -> Self:
        if self.model is None and self.provider is None:
            raise ValueError("needs a model, a [fallback.provider] or both")
        return self


class Budget(Section):
    session_usd: Dollars | None = None
    daily_usd: Dollars | None = None
    """The most that all of a tenant's sessions on this profile may cost in one UTC day."""
    monthly_usd: Dollars | None = None
    """The same for one UTC month."""
    user_daily_usd: Dollars | None = None
    """The most that one user's sessions on this profile may cost in one UTC day."""

    @property
    def has_caps(self) -> bool:
        return any(cap is not None for cap in vars(self).values())


class Limits(Section):
    requests_per_minute: int | None = Field(default=None, gt=0, le=1_000_000)
    """The most turns and relayed calls that one tenant may ask of this profile in any minute."""


class Repair(StrEnum):
    MARKERS = "markers"
    TOOL_ORDER = "tool_order"
    CLOCK = "clock"
    BILLING_LINE = "billing_line"
    LIFETIME = "lifetime"


class RelayConfig(Section):
    repairs: tuple[Repair, ...] = ()
    credentials: Literal["profile", "client"] = "profile"
    """Whose key the provider gets."""


class UsersConfig(Section):
    """The `[users]` settings. With an `issuer`, the profile takes that issuer's JWTs."""

    tenant: Name | None = None
    """The tenant that the holders of a JWT belong to."""
    issuer: SecureUrl | None = None
    audience: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    """A JWT must be meant for one of these."""
    jwks_url: SecureUrl | None = None
    """Where the issuer's keys are. None: where its discovery document says."""
    approve: bool = False
    """Whether the holder of a JWT may approve the tool calls of their own sessions."""
    turns_per_minute: int = Field(default=30, gt=0, le=1_000_000)
    """The rate for each browser, whichever kind of token it holds."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.issuer is None:
            if self.audience or self.jwks_url:
                raise ValueError("needs an issuer, written exactly as the `iss` of its tokens")
        elif not self.audience:
            raise ValueError("needs an audience, or tokens that are meant for other applications would pass")
        elif self.tenant is None:
            raise ValueError('needs a tenant: the name before your API key, or "default" if you have none')
        return self


class ProfileConfig(Section):
    model: Name | None = None
    timezone: str = "UTC"
    toolsets: tuple[str, ...] = ()
    tool_updates: Literal["boundary", "between_turns", "append"] = "boundary"
    effort_updates: Literal["at_once", "append"] = "at_once"
    max_steps: int = Field(default=25, gt=0)
    max_result_chars: int = Field(default=50_000, ge=200)
    publish: Literal["auto", "refresh"] = "auto"
    turn_clock: bool = True
    session_id_in_prompt: bool = False
    auto_title: bool = False
    absorb_drift: bool = True
    client_fields: tuple[ExtraName, ...] = ()
    """More body fields that a request to /v1 may send on to the provider."""
    tenants: tuple[Name, ...] | None = None
    models: tuple[Name, ...] | None = None
    provider: ProviderConfig | None = None
    fallback: FallbackConfig | None = None
    cache: CacheConfig = CacheConfig()
    compaction: CompactionConfig = CompactionConfig()
    review: ReviewConfig | None = None
    judge: JudgeConfig | None = None
    reset: ResetConfig | None = None
    mcp: dict[ServerName, McpConfig] = Field(default_factory=dict)
    client_tools: dict[ToolName, ClientToolConfig] = Field(default_factory=dict)
    prices: Prices | None = None
    """The prices of the profile's own `model`."""
    model_prices: dict[Name, Prices] = Field(default_factory=dict)
    budget: Budget = Budget()
    limits: Limits = Limits()
    relay: RelayConfig | None = None
    users: UsersConfig = UsersConfig()

    @field_validator("users")
    @classmethod
    def _admits_its_users(cls, users: UsersConfig, info: ValidationInfo) -> UsersConfig:
        tenants = info.data.get("tenants")
        if tenants is not None and users.tenant not in (None, *tenants):
            raise ValueError("has a tenant that `tenants` leaves out, so none of its users could get in")
        return users

    @property
    def declared_tools(self) -> dict[str, Tool]:
        """The `[client_tools]`, by name."""
        return {name: tool.named(name) for name, tool in self.client_tools.items()}

    @field_validator("review")
    @classmethod
    def _can_save_something(cls, review: ReviewConfig | None, info: ValidationInfo) -> ReviewConfig | None:
        toolsets = info.data.get("toolsets", BUILT_IN_TOOLSETS)  # absent when it has an error of its own
        if review is not None and not set(toolsets) & set(BUILT_IN_TOOLSETS):
            raise ValueError('needs "memory" or "skills" in toolsets, or it has nowhere to save anything')
        return review

    @field_validator("mcp")
    @classmethod
    def _keeps_provider_keys(cls, mcp: dict[str, McpConfig], info: ValidationInfo) -> dict[str, McpConfig]:
        others = [info.data.get(table) for table in ("review", "judge", "fallback")]
        providers = (info.data.get("provider"), *(other.provider for other in others if other))
        keys = {name for provider in providers if provider for name in provider.secret_variables}
        if any(keys & {*server.pass_env, server.token_env} for server in mcp.values()):
            raise ValueError(checks.NOT_FOR_SERVERS)
        return mcp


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
    blank: tuple[str, ...] = ()
    """The settings and context files that exist but are empty."""


class Version(Value):
    profile: str
    id: str
    config: ProfileConfig
    static: str
    """The rendered static block, so that a later release rolls back to the same bytes."""
    skills: tuple[Skill, ...] = ()
