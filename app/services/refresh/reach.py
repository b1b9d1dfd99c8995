"""Finds changes to what the server runs, calls and reveals, and to who gets in, which a push may not make."""

from collections.abc import Iterator
from typing import Any

from app.providers import geography, host_for
from app.services.model_calls.targets import Targets
from app.services.profiles.settings import approvals_of
from app.values.profile import Kind, McpConfig, ProfileConfig, ProviderConfig, Section

_OF_A_PROVIDER = ("base_url", "region", "project", "api_key_env")
_OF_A_CLOUD = ("headers", "base_models")
"""A header can set a guardrail or who pays, and `base_models` says which names the service will sign."""
_OF_A_SERVER = ("command", "url", "env", "pass_env", "token_env")


def extended(before: ProfileConfig, after: ProfileConfig) -> list[str]:
    """List the new or changed settings that name a command, an address or the variable of a secret."""
    old, new = dict(_reach(before)), dict(_reach(after))
    # Other tables take their feature with them, but without this one the environment's provider answers.
    new.setdefault("provider", {})
    return [
        f"{table}.{key}"
        for table, values in new.items()
        for key in sorted({*values, *old.get(table, {})})
        if values.get(key) != old.get(table, {}).get(key)
    ]


def left_geography(before: ProfileConfig, after: ProfileConfig, targets: Targets) -> list[str]:
    """Return the keys whose Bedrock model leads where neither that key nor `model` led before."""

    def places(config: ProfileConfig) -> set[tuple[str, str]]:
        return {
            (key, place)
            for key, provider, model in targets.uses(config)
            if provider.kind is Kind.BEDROCK and (place := geography(provider, model))
        }

    old = places(before)
    keys = {key for key, place in places(after) - old if ("model", place) not in old}
    return [f"the geography of {key}" for key in sorted(keys)]


def unguarded(before: ProfileConfig, after: ProfileConfig) -> list[str]:
    """Return the keys with which `after` lets an MCP server do more unasked, or tells it who is calling.

    A server under a new name is for `extended` to find, since its address is new under that name.
    """
    return [
        f"mcp.{name}.{key}"
        for name, server in after.mcp.items()
        if name in before.mcp
        for key in _loosened(before.mcp[name], server)
    ]


def changed_users(before: ProfileConfig, after: ProfileConfig) -> list[str]:
    """List the keys of `[users]` that differ. Whoever sets the issuer can sign in as any user."""
    return [f"users.{key}" for key, value in after.users if value != getattr(before.users, key)]


def _loosened(old: McpConfig, new: McpConfig) -> Iterator[str]:
    # A list and "destructive" do not cover each other: only the server knows its tools' annotations.
    if not approvals_of(new) >= approvals_of(old):
        yield "approve"
    if new.send_identity and not old.send_identity:
        yield "send_identity"
    offers_more = old.tools is not None and (
        new.tools is None or not {*old.tools, *approvals_of(new)} >= set(new.tools)
    )
    if offers_more and "destructive" not in approvals_of(new):
        yield "tools"


def _reach(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each provider and MCP server in the settings, at any depth, with the keys that it sets."""
    if isinstance(value, ProviderConfig):
        found = _set(value, _OF_A_PROVIDER)
        if host_for(value.kind).cloud:
            found |= _set(value, _OF_A_CLOUD)
            found |= {f"extra.{k}": v for k, v in value.extra.items() if k.startswith("amazon-bedrock-")}
        if found or value.kind is not Kind.SIMULATOR:
            # A kind stands for its vendor's address and variable.
            yield ".".join(path), found | {"kind": value.kind}
    elif isinstance(value, McpConfig):
        yield ".".join(path), _set(value, _OF_A_SERVER)
    elif isinstance(value, Section | dict):
        for name, item in value.items() if isinstance(value, dict) else value:
            yield from _reach(item, (*path, name))


def _set(section: Section, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(section, key))}
