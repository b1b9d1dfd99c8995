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
    kept_settings: tuple[str, ...] = ()
    """The keys of profile.toml that a rollback left as they were."""
    request_digest: str | None = None
    """The digest of the request that recorded it. Earlier releases kept none."""


class Head(Value):
    default_version: str
    default_epoch: int
    """The epoch that set the default. Canaries and single-session epochs up to it are outdated."""
    files_version: str
    """The files' version when they last set the default. A rollback holds until they give another."""
    settings_version: str | None = None
    """After a rollback, the default version combined with the settings that the rollback kept."""
    trials: tuple[str, ...] = ()
    """Versions newer than the default that a cohort or a session is trying, with their own settings."""

    @property
    def current_version(self) -> str:
        return self.settings_version or self.default_version


class Standing(Value):
    head: Head
    pushed: bool = False
    retired: bool = False
