"""Decides which settings belong to a version, and which follow the newest files. Pure functions.

A version is what the model sees. Who may use a profile, its budgets and its addresses are no part of
that, so a rollback leaves them alone.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from app.values.profile import McpConfig, ProfileConfig, Version

_VERSIONED = (
    *("model", "timezone", "turn_clock", "session_id_in_prompt", "cache", "compaction"),
    *("toolsets", "tool_updates", "effort_updates", "max_steps", "max_result_chars"),
    "client_tools",
)
_VERSIONED_OF_PROVIDER = ("kind", "extra", "context_window", "max_output_tokens")
_ACCESS = ("tenants", "users", "budget", "limits")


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


def approvals_of(server: McpConfig) -> set[str]:
    return {server.approve} if isinstance(server.approve, str) else set(server.approve)


def removed_servers(old: ProfileConfig, newest: ProfileConfig) -> list[str]:
    """Return the MCP servers that a rollback to `old` has to bring back."""
    return [name for name in old.toolsets if name in old.mcp and name not in newest.mcp]


def rolled_back(old: ProfileConfig, newest: ProfileConfig, since: Sequence[ProfileConfig]) -> ProfileConfig:
    """Return the newest settings, with all that the model sees as it was in `old`.

    A server that comes back keeps every guard that it was given in `newest` or `since`.
    """
    then, now = (config.model_dump(mode="json", exclude_unset=True) for config in (old, newest))
    merged = _with(now, then, _VERSIONED)
    if old.model != newest.model:
        merged = _with(merged, then, ("prices",))
    if old.provider and newest.provider and old.provider.kind is newest.provider.kind:
        merged["provider"] = _with(now["provider"], then["provider"], _VERSIONED_OF_PROVIDER)
    elif old.provider or newest.provider:  # the newest address does not speak the old provider's format
        merged = _with(merged, then, ("provider", "models", "prices"))
    if names := removed_servers(old, newest):
        servers = {name: then["mcp"][name] | _guards(old, name, (newest, *since)) for name in names}
        merged["mcp"] = servers | now.get("mcp", {})
    try:
        return ProfileConfig.model_validate(merged)
    except ValidationError:  # such as a [review] that needs a toolset which the old version lacks
        return newest


def edited(in_force: ProfileConfig, before: ProfileConfig, after: ProfileConfig) -> ProfileConfig:
    """Return the settings in force, with what an edit changed, and with who may use it and how much."""
    base, old, new = (each.model_dump(mode="json", exclude_unset=True) for each in (in_force, before, after))
    try:
        return ProfileConfig.model_validate(_with(_patched(base, old, new), new, _ACCESS))
    except ValidationError:  # the edit builds on a setting that is not in force
        return after


def _patched(table: dict[str, Any], old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return `table` with each difference between `old` and `new`, at any depth."""
    changed = tuple(name for name in {**old, **new} if old.get(name) != new.get(name))
    return _with(table, new, changed) | {
        name: _patched(table[name], old[name], new[name])
        for name in changed
        if all(isinstance(each.get(name), dict) for each in (table, old, new))
    }


def _guards(old: ProfileConfig, name: str, later: Sequence[ProfileConfig]) -> dict[str, Any]:
    """Return the settings in which a server was later made stricter, under its own name or a new one."""
    own = old.mcp[name]
    servers = [own] + [
        server
        for config in later
        for its_name, server in config.mcp.items()
        if its_name == name
        or (its_name not in old.mcp and (server.command, server.url) == (own.command, own.url))
    ]
    guards: dict[str, Any] = {}
    if (approve := set[str]().union(*map(approvals_of, servers))) != approvals_of(own):
        guards["approve"] = sorted(approve)
    if own.send_identity and not all(server.send_identity for server in servers):
        guards["send_identity"] = False
    lists = [set(server.tools) for server in servers if server.tools is not None]
    if lists and (own.tools is None or set.intersection(*lists) != set(own.tools)):
        guards["tools"] = sorted(set.intersection(*lists))
    return guards


def _with(table: dict[str, Any], source: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Return `table`, with each of `names` set or left unset as it is in `source`."""
    kept = {name: value for name, value in table.items() if name not in names}
    return kept | {name: source[name] for name in names if name in source}
