"""The service's settings. Each is read from the environment variable WARMPREFIX_<NAME>."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from app.errors import StartupError
from app.values.profile import Seconds

MIB = 1024 * 1024


def _comma_separated(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_comma_separated)]


def named_keys(listing: SecretStr) -> dict[str, str]:
    """Read `name:key,name:key` into the name of each key."""
    names: dict[str, str] = {}
    for position, item in enumerate(listing.get_secret_value().split(","), start=1):
        if not item.strip():
            continue
        name, _, key = (part.strip() for part in item.partition(":"))
        if not name or not key:
            raise ValueError(f"item {position} must have the form name:key")
        if key in names:
            raise ValueError(f"item {position} repeats an earlier key")
        names[key] = name
    return names


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WARMPREFIX_", env_ignore_empty=True, frozen=True)

    home: Path = Path("warmprefix-home")
    database_url: SecretStr | None = None
    database_connections: int = Field(default=10, gt=0)
    database_timeout: Seconds = 10
    model: str | None = None

    api_keys: SecretStr = SecretStr("")
    admin_keys: SecretStr = SecretStr("")
    trust_pushes: bool = False
    cors_origins: Names = ()
    allowed_hosts: Names = ()

    lease_seconds: float = Field(default=30, gt=0)
    shutdown_delay_seconds: float = Field(default=15, ge=0, le=86_400)
    drain_seconds: float = Field(default=600, ge=0)
    retention: Seconds | None = None
    warm_cache_bytes: int = Field(default=128 * MIB, ge=0)
    request_cache_bytes: int = Field(default=128 * MIB, ge=0)
    plugin_timeout: Seconds = 2

    max_body_bytes: int = Field(default=32 * MIB, gt=0)
    max_bytes_in_flight: int = Field(default=256 * MIB, ge=MIB)
    body_timeout: Seconds = 60
    max_messages: int = Field(default=20_000, gt=0)
    max_json_depth: int = Field(default=128, gt=0, le=200)
    max_tools: int = Field(default=512, gt=0)
    max_parts: int = Field(default=1000, gt=0)
    max_queued_turns: int = Field(default=32, ge=0)
    max_running_turns: int = Field(default=2000, gt=0)
    max_reply_bytes: int = Field(default=32 * MIB, gt=0)

    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    @field_validator("api_keys", "admin_keys")
    @classmethod
    def _well_formed(cls, listing: SecretStr) -> SecretStr:
        named_keys(listing)
        return listing

    @field_validator("log_level", mode="before")
    @classmethod
    def _in_any_case(cls, level: str) -> str:
        return level.upper()

    @classmethod
    def from_environment(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as invalid:
            causes = (f"WARMPREFIX_{str(e['loc'][0]).upper()}: {e['msg']}" for e in invalid.errors())
            raise StartupError("; ".join(causes)) from None

    @property
    def database(self) -> str:
        if self.database_url is not None:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.home.resolve() / 'warmprefix.db'}"

    @property
    def max_json_values(self) -> int:
        """The most JSON values in a body. Once parsed, each takes some 64 bytes, however short it was."""
        return max(self.max_body_bytes // 64, 65_536)

    @property
    def has_keys(self) -> bool:
        return bool(named_keys(self.api_keys) or named_keys(self.admin_keys))
