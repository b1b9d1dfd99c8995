"""Compares two versions of a profile."""

from typing import Any

from app.services.profiles.diffs import PromptDiffs
from app.values.profile import ProfileConfig, Version
from app.values.rollouts import ChangeOut


async def between(
    diffs: PromptDiffs, old: Version | None, new: Version, kept: tuple[str, ...] = ()
) -> ChangeOut:
    """Return what differs between two versions, except the `kept` settings that a rollback leaves alone."""
    if old is None or old.id == new.id:
        return ChangeOut(diff="", settings=(), skills=())
    return ChangeOut(
        diff=await diffs.unified(old, new),
        settings=tuple(name for name in differing_settings(old.config, new.config) if name not in kept),
        skills=_differing({s.name: s for s in old.skills}, {s.name: s for s in new.skills}),
    )


def alters_prefix(old: Version, new: Version) -> bool:
    """Return whether a rebuild is sure to change the prefix. Memory and plugins may change it anyway."""

    def in_prefix(version: Version) -> tuple[object, ...]:
        config, provider = version.config, version.config.provider
        sent = provider and (provider.kind, provider.extra)
        return version.static, config.model, config.session_id_in_prompt, sent

    return in_prefix(old) != in_prefix(new)


def alters_client_tools(old: Version, new: Version, *, takes_updates: bool) -> bool:
    """Return whether other `[client_tools]` change the prefix of the sessions that are offered them."""
    appends = takes_updates and old.config.client_tools and old.config.tool_updates == "append"
    return not appends and old.config.declared_tools != new.config.declared_tools


def differing_settings(old: ProfileConfig, new: ProfileConfig) -> tuple[str, ...]:
    return _differing(_settings(old), _settings(new))


def _settings(config: ProfileConfig) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in config.model_dump(mode="json").items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def _differing(old: dict[str, Any], new: dict[str, Any]) -> tuple[str, ...]:
    return tuple(sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)))
