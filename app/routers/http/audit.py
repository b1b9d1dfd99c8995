"""Logs who did what: one line for each request of an admin that can change something, on any route."""

import logging
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

from starlette.types import Scope

from app import logs
from app.services.access import Access
from app.values.api_keys import PREFIX, digest_of_secret
from app.values.base import loads
from app.values.sessions import Caller

logger = logging.getLogger(logs.AUDIT)

_READS = ("GET", "HEAD", "OPTIONS")
_SHOWN = (
    *("id", "key_id", "tenant", "profile", "name", "skill", "session_id", "turn_id"),
    *("epoch", "version", "mode", "percent", "dry_run"),
)
"""The fields that say what was acted on. Any other part of a path may be a user's name, so it is digested."""
_MAX_LENGTH = 256


def is_action(scope: Scope) -> bool:
    """Whether an admin has asked for a change.

    Without keys everyone counts as an admin, so there only the routes that need one do.
    """
    caller: Caller | None = scope.get("state", {}).get("caller")
    if caller is None or caller.admin is None or scope["method"] in _READS:
        return False
    return not scope["app"].state.services.access.open or getattr(scope.get("route"), "for_admins", False)


def note(scope: Scope, fields: object) -> None:
    """Keep those fields of a body, a form or a result that say what an admin's action is about."""
    if isinstance(fields, Mapping) and is_action(scope):
        named = {name: fields[name] for name in _SHOWN if isinstance(fields.get(name), str | int | float)}
        scope["state"].setdefault("target", {}).update(named)


def note_asked(scope: Scope, fields: object, read: Container[str]) -> None:
    """Note those fields of a request that its route `read`. Any other could say what it did not do.

    An `id` that a request brings is a chat's, which may be a user's own text.
    """
    if isinstance(fields, Mapping) and is_action(scope):
        note(
            scope, {name: fields[name] for name in _SHOWN if name in fields and name in read and name != "id"}
        )


def record(scope: Scope, status: int, reply: bytes) -> None:
    """Write an action's line. `reply` is the body, if that was sent in one piece, and names what was made."""
    answer: dict[str, Any] = {}
    if reply.startswith(b"{"):
        with suppress(ValueError, RecursionError):  # a relayed reply may be anything
            answer = loads(reply)
    caller, access = scope["state"]["caller"], scope["app"].state.services.access
    done = 200 <= status < 400
    note(scope, {"tenant": caller.tenant} | (answer if done else {}))
    target, path = scope["state"]["target"], scope["path_params"]
    if "epoch" in path and "epoch" in target:  # a rollback names one epoch and records another
        target["new_epoch"] = target["epoch"]
    for name, value in path.items():
        target[name] = value if name in _SHOWN else f"sha256:{digest_of_secret(value)[:16]}"
    if re.fullmatch(r"[0-9]{1,18}", path.get("epoch", "")):
        target["epoch"] = int(path["epoch"])
    fields = {
        "admin": caller.admin,
        "action": f"{scope['method']} {scope['route'].path_format}",
        "target": {name: _safe(value, access) for name, value in target.items() if value != ""},
        "outcome": "done" if done else "refused" if 400 <= status < 500 else "failed",
        "status": status,
    }
    logger.info("admin action", extra={"fields": fields})


def _safe(value: object, access: Access) -> object:
    """Shorten a text, and hide a key that was typed in the wrong place."""
    if not isinstance(value, str):
        return value
    return "[hidden]" if PREFIX in value or access.is_key(value.strip()) else value[:_MAX_LENGTH]
