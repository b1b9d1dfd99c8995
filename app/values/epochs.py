"""Refresh epochs, and which version of a profile is current."""

import hashlib
from enum import StrEnum
from typing import Any

from app.values.base import Value

BUCKETS = 10_000


def bucket(name: str) -> int:
    """Return the place of a user or a lineage among a canary's shares."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) % BUCKETS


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
    """The stable version before it, or its one session's version. None if that is unknown."""
    mode: Mode
    percent: float
    due_at: float | None
    """When the prompt is rebuilt at the latest; None if it may wait for ever."""
    requested_by: str
    created_at: float
    sessions: int = 0
    estimate: dict[str, Any] | None = None
    kept_settings: tuple[str, ...] = ()
    """The keys of profile.toml that a rollback left as they were."""
    request_digest: str | None = None
    """The digest of the request that recorded it. Earlier releases kept none."""
    first_epoch: int = 0
    """The epoch that began its rollout. A canary's steps share it, up to the one for everyone."""
    rolls_back: int | None = None
    """For a rollback, the `first_epoch` of the rollout that it undoes."""
    withdrawn: tuple[str, ...] = ()
    """The versions that it takes from every session to which it does not itself give them."""
    by_lineage: bool = False
    """Whether its share ignores users. A canary that an earlier release began is drawn so until it ends."""
    spares_holders: bool = False
    """Whether a session whose prompt is from the right version already takes it without a rebuild.

    That is so for a rollback, and for whatever changes the candidate or its share. Any other refresh has even
    those sessions read memory again.
    """

    @property
    def share(self) -> float:
        """The percentage of sessions to which it gives its version. A rollback only withdraws."""
        return self.percent if self.rolls_back is None else 0

    @property
    def returns_to(self) -> str:
        """The version that takes the place of a withdrawn one."""
        return (self.rolls_back is None and self.previous_version) or self.version


class Candidate(Value):
    """The version that a canary is trying."""

    version: str
    percent: float
    epoch: int
    """The canary's newest step."""
    first_epoch: int
    settings_version: str
    """The version whose addresses, permissions and budgets apply to its sessions."""
    withdrawn_with: tuple[str, ...] = ()
    """The other versions that are withdrawn when it is."""
    by_lineage: bool = False


class Head(Value):
    default_version: str
    """What a new session gets outside a canary: stable, or an edit that `publish = "auto"` has published."""
    default_epoch: int
    """The newest epoch when a refresh or an edit set the default. A first prompt ignores those up to it."""
    files_version: str
    """The files' version when they were last published. A rollback holds until they give another."""
    settings_version: str | None = None
    """The default version combined with newer settings, such as those that a rollback kept."""
    trials: tuple[str, ...] = ()
    """The versions that single sessions were refreshed to since then, which have their own settings."""
    stable_version: str | None = None
    """None until the profile's first refresh."""
    candidate: Candidate | None = None

    @property
    def current_version(self) -> str:
        return self.settings_version or self.default_version

    def settings_of(self, version: str) -> str:
        """Return the version whose addresses, permissions and budgets apply to a session on `version`."""
        if self.candidate is not None and version == self.candidate.version:
            return self.candidate.settings_version
        return version if version in self.trials else self.current_version


class Standing(Value):
    head: Head
    pushed: bool = False
    retired: bool = False
