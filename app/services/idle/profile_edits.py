"""Changes a profile's settings for idle time, and writes them as tables for profile.toml. Pure functions."""

import json
from collections.abc import Collection
from typing import Literal

from app.values.profile import ProfileConfig, Repair, Section, format_duration

_TABLES = ("cache", "compaction", "relay")


def with_pings(config: ProfileConfig, pings: int | Literal["auto"]) -> ProfileConfig:
    """Under `auto`, a cap that the profile has already is kept."""
    if pings != "auto":
        return _with(config, "cache", keep_warm="fixed", keep_warm_pings=pings)
    if config.cache.keep_warm == "auto":
        return config
    return _with(config, "cache", keep_warm="auto", keep_warm_pings=None)


def with_summaries(config: ProfileConfig, when_idle: int | None) -> ProfileConfig:
    return _with(config, "compaction", when_idle=when_idle)


def with_lifetime(config: ProfileConfig, seconds: float | None, *, relayed: bool) -> ProfileConfig:
    """State a lifetime, or none. It reaches `relayed` requests only through a repair."""
    if config.relay is not None and relayed != repairs_lifetime(config) and (relayed or seconds is None):
        others = [repair for repair in config.relay.repairs if repair is not Repair.LIFETIME]
        config = _with(config, "relay", repairs=others + [Repair.LIFETIME] * relayed)
    return _with(config, "cache", lifetime=seconds)


def with_repairs(config: ProfileConfig, more: Collection[Repair]) -> ProfileConfig:
    listed = config.relay.repairs if config.relay else ()
    return _with(config, "relay", repairs=list(dict.fromkeys([*listed, *more])))


def repairs_lifetime(config: ProfileConfig) -> bool:
    return config.relay is not None and Repair.LIFETIME in config.relay.repairs


def tables(old: ProfileConfig, new: ProfileConfig, always: str = "cache") -> str:
    """Return the table `always` and each other that differs, whole, so that they can replace the old ones."""
    names = [name for name in _TABLES if name == always or getattr(old, name) != getattr(new, name)]
    return "\n\n".join("\n".join([f"[{name}]", *_lines(getattr(new, name))]) for name in names)


def _with(config: ProfileConfig, table: str, **changes: object) -> ProfileConfig:
    """Return the settings with these keys of a table changed. None removes a key."""
    old: Section = getattr(config, table)
    stated = old.model_dump(exclude_unset=True) | changes
    new = type(old)(**{key: value for key, value in stated.items() if value is not None})
    return config.model_copy(update={table: new})


def _lines(table: Section) -> list[str]:
    stated = table.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return [
        f"{key} = {json.dumps(format_duration(value) if key.endswith('lifetime') else value)}"
        for key, value in stated.items()
    ]
