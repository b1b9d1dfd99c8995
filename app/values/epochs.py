"""Refresh epochs, and which version of a profile is current."""

from enum import StrEnum
from typing import Any

from app.values.base import Value


class Mode(StrEnum):
    NEXT_TURN = "next_turn"
    WHEN_COLD = "when_cold"
    APPEND = "append"
    NEW_SESSIONS = "new_sessions"


class Epoch(Value):
    number: int
    profile: str
    session_id: str | None
    version: str
    previous_version: str | None
    mode: Mode
    percent: float
    due_at: float | None
    """When the prompt is rebuilt at the latest; None if it may wait for ever."""
    requested_by: str
    created_at: float
    sessions: int
    estimate: dict[str, Any] | None = None


class Head(Value):
    default_version: str
    default_epoch: int
    """Partial epochs up to this one are older than the default version."""
    files_version: str
    """What the files gave when they last set the default, so that a rollback holds until they change."""
