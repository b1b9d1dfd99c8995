"""What an operator asks of a refresh, and what they are told about it."""

from typing import Literal

from app.values.base import Value
from app.values.epochs import Mode


class Preview(Value):
    """The version and epoch that a dry run found."""

    version: str
    newest_epoch: int
    """The profile's newest epoch, or 0 if it has none."""


class RefreshRequest(Value):
    profile: str | None = None
    session_id: str | None = None
    mode: Mode = Mode.NEXT_TURN
    deadline: float | None = None
    """The longest that sessions may wait for the refresh, in seconds from now."""
    percent: float = 100
    version: str | None = None
    """A published version to roll out in place of the files."""
    dry_run: bool = False
    preview: Preview | None = None
    """An earlier dry run's result. Nothing is recorded if that is out of date."""
    idempotency_key: str | None = None


class Cost(Value):
    """Tokens prefilled only because of a refresh, and their price above leaving the cache alone."""

    tokens: int | None
    usd: float | None


class Change(Value):
    diff: str
    """A unified diff of the static block."""
    settings: tuple[str, ...]
    """The keys of profile.toml that differ. Their values may be secret."""
    skills: tuple[str, ...]
    """The skills that were added, removed or edited."""


class RefreshReport(Value):
    epoch: int | None
    """The new epoch, or None for a dry run."""
    dry_run: bool
    profile: str
    session_id: str | None
    version: str
    previous_version: str | None
    mode: Mode
    percent: float
    due_at: float | None
    sessions: int
    warm_sessions: int
    change: Change
    estimate: Cost
    estimates: dict[Mode, Cost]
    warnings: tuple[str, ...]


class VersionFigures(Value):
    """One version's turns since an epoch."""

    version: str
    sessions: int = 0
    turns: int = 0
    """All turns, including the failed ones."""
    failed_turns: int = 0
    scored_turns: int = 0
    mean_score: float | None = None
    latency_p50_ms: int | None = None
    latency_p95_ms: int | None = None
    hit_rate: float | None = None
    cost_per_turn_usd: float | None = None


class Rollout(Value):
    """An epoch, and how far it has come."""

    epoch: int
    profile: str
    session_id: str | None
    version: str
    previous_version: str | None
    mode: Mode
    percent: float
    due_at: float | None
    requested_by: str
    created_at: float
    sessions: int
    applied: int
    pending: int
    change: Change
    estimate: Cost | None
    superseded_by: int | None = None
    """The epoch that sent all of this one's sessions to another version."""
    superseded_at: float | None = None
    actual: Cost | None = None
    """The cost so far. Lists leave it and `comparison` out, because both are summed from the ledger."""
    comparison: tuple[VersionFigures, ...] = ()
    """The epoch's own version, the previous one, and then any others."""


class ProfileSummary(Value):
    name: str
    version: str
    provider: str
    model: str
    publish: str
    toolsets: tuple[str, ...]
    skills: tuple[str, ...]
    sessions: int
    source: Literal["folder", "push"] = "folder"
    retired: bool = False


class SourceReport(Value):
    profile: str
    source: Literal["folder", "push"]
    version: str
    warnings: tuple[str, ...]


class VersionSummary(Value):
    id: str
    created_at: float
    default: bool
    sessions: int
