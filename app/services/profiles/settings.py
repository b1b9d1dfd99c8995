"""Which settings belong to a version, and which follow the newest files. Pure functions.

A version is what the model sees. Who may use a profile, its budgets and its addresses are no part of
that, so a rollback leaves them alone.
"""

from typing import Any

from pydantic import ValidationError

from app.values.profile import ProfileConfig, Version

_VERSIONED = (
    *("model", "timezone", "turn_clock", "session_id_in_prompt", "cache", "compaction"),
    *("toolsets", "tool_updates", "effort_updates", "max_steps", "max_result_chars"),
)
_VERSIONED_OF_PROVIDER = ("kind", "extra", "context_window", "max_output_tokens")


def same_to_the_model(one: Version, other: Version) -> bool:
    def seen(version: Version) -> tuple[object, ...]:
        config = version.config
        return (
            version.static,
            version.skills,
            *(getattr(config, name) for name in _VERSIONED),
            *(getattr(config.provider, name, None) for name in _VERSIONED_OF_PROVIDER),
        )

    return seen(one) == seen(other)


def rolled_back(old: ProfileConfig, newest: ProfileConfig) -> ProfileConfig:
    """The newest settings, with all that the model sees as it was in `old`."""
    then, now = (config.model_dump(mode="json", exclude_unset=True) for config in (old, newest))
    merged = _with(now, then, _VERSIONED)
    if old.model != newest.model:
        merged = _with(merged, then, ("prices",))
    if old.provider and newest.provider and old.provider.kind is newest.provider.kind:
        merged["provider"] = _with(now["provider"], then["provider"], _VERSIONED_OF_PROVIDER)
    elif old.provider or newest.provider:  # the newest address does not speak the old provider's format
        merged = _with(merged, then, ("provider", "models", "prices"))
    if servers := {name: then["mcp"][name] for name in old.toolsets if name in old.mcp}:
        merged["mcp"] = servers | now.get("mcp", {})
    try:
        return ProfileConfig.model_validate(merged)
    except ValidationError:  # such as a [review] that needs a toolset which the old version lacks
        return newest


def _with(table: dict[str, Any], source: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """`table`, with each of `names` set or left unset as it is in `source`."""
    kept = {name: value for name, value in table.items() if name not in names}
    return kept | {name: source[name] for name in names if name in source}
